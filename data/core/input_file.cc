#include "data/core/input_file.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>
#include <utility>

#include "data/core/decompressor.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

namespace starmoe {

// A stream of bytes that can be looked at before they are used.
class BufferedInput {
 public:
  explicit BufferedInput(size_t capacity)
      : buffer_(std::make_unique_for_overwrite<char[]>(capacity)), capacity_(capacity) {}
  virtual ~BufferedInput() = default;

  // The next bytes: at least `least` of them, unless the stream ends first.
  std::string_view Peek(size_t least) {
    if (end_ - begin_ < least && !ended_) {
      std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
      while (end_ < least && !ended_) {
        const size_t count = Produce({buffer_.get() + end_, capacity_ - end_});
        end_ += count;
        ended_ = count == 0;
      }
    }
    return {buffer_.get() + begin_, end_ - begin_};
  }

  void Consume(size_t count) {
    begin_ += count;
    consumed_ += static_cast<int64_t>(count);
  }

  int64_t consumed() const { return consumed_; }

 private:
  // Fills some of `room` and returns how much, which is 0 only at the end.
  virtual size_t Produce(std::span<char> room) = 0;

  std::unique_ptr<char[]> buffer_;
  size_t capacity_;
  size_t begin_ = 0;
  size_t end_ = 0;
  int64_t consumed_ = 0;
  bool ended_ = false;
};

namespace {

constexpr int kMostCompressions = 4;  // A file can be made to decompress to itself.

class StoredInput final : public BufferedInput {
 public:
  explicit StoredInput(Path path)
      : BufferedInput(InputFile::kBlockBytes),
        path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) FailOnFile("open", path_);
  }
  ~StoredInput() override { close(descriptor_); }

 private:
  size_t Produce(std::span<char> room) override {
    while (true) {
      const ssize_t count = read(descriptor_, room.data(), room.size());
      if (count >= 0) return count;
      if (errno != EINTR) FailOnFile("read", path_);
    }
  }

  Path path_;
  int descriptor_;
};

// The content of all members of a compressed stream.
class DecompressedInput final : public BufferedInput {
 public:
  DecompressedInput(Path path, std::unique_ptr<BufferedInput> stream,
                    const Compression& compression)
      : BufferedInput(4 * InputFile::kBlockBytes),  // zlib copies its window at each call.
        path_(std::move(path)),
        stream_(std::move(stream)),
        compression_(compression),
        decompressor_(compression.new_decompressor()) {}

 private:
  size_t Produce(std::span<char> room) override {
    while (in_member_ || StartMember()) {
      const Decompressor::Progress progress = decompressor_->Decode(stream_->Peek(1), room);
      stream_->Consume(progress.read);
      if (progress.error != nullptr) {
        Reject("{} is damaged: {} reports \"{}\" by byte {}", path_.string(), compression_.name,
               progress.error, stream_->consumed());
      }
      in_member_ = !progress.ended;
      if (progress.written > 0) return progress.written;
      if (in_member_ && progress.read == 0) {
        Reject("{} is truncated or damaged: its {} data ends early", path_.string(),
               compression_.name);
      }
    }
    return 0;
  }

  // Returns false at the end. Zeros may follow any member, as tapes and block devices pad files.
  bool StartMember() {
    std::string_view next = stream_->Peek(kCompressionMagicBytes);
    for (; next.starts_with('\0'); next = stream_->Peek(kCompressionMagicBytes)) {
      stream_->Consume(std::min(next.find_first_not_of('\0'), next.size()));
    }
    if (next.empty()) return false;
    if (CompressionOf(next) != &compression_) {
      Reject("{} is truncated or damaged: what follows byte {} is not {} data", path_.string(),
             stream_->consumed(), compression_.name);
    }
    decompressor_->StartMember();
    return true;
  }

  Path path_;
  std::unique_ptr<BufferedInput> stream_;
  const Compression& compression_;
  std::unique_ptr<Decompressor> decompressor_;
  bool in_member_ = false;
};

constexpr size_t kSignatureBytes = 512;  // A tar header has this size.

void RejectUnreadFormat(const Path& path, std::string_view start) {
  using namespace std::string_view_literals;
  struct Signature {
    std::string_view magic;
    std::string_view advice;
    size_t offset = 0;
  };
  constexpr std::string_view kTar =
      "a tar archive; unpack it with `tar -xf` and name the files in it";
  constexpr std::string_view kZip =
      "a zip archive; unpack it with `unzip` and name the files in it, or, if it is a workbook "
      "(.xlsx, .ods), save it as CSV";
  constexpr std::string_view kLz4 = "compressed with lz4; decompress it with `lz4 -d`";
  static constexpr Signature kSignatures[] = {
      {"ustar\0"sv, kTar, 257},
      {"ustar  \0"sv, kTar, 257},
      {"PK\3\4", kZip},
      {"PK\5\6", kZip},
      {"PK\7\x08", kZip},
      {"7z\xbc\xaf\x27\x1c", "a 7z archive; unpack it with `7z x` and name the files in it"},
      {"Rar!\x1a\x07", "a RAR archive; unpack it with `unrar x` and name the files in it"},
      {"\x04\x22\x4d\x18", kLz4},
      {"\x02\x21\x4c\x18", kLz4},
      {"\x1f\x9d", "compressed with compress (.Z); decompress it with `gzip -d`"},
      {"\x5d\0\0"sv, "compressed with lzma; decompress it with `xz -d`"},
      {"LZIP\1", "compressed with lzip; decompress it with `lzip -d`"},
      {"\x89LZO\0"sv, "compressed with lzop; decompress it with `lzop -d`"},
      {"\xff\6\0\0sNaPpY"sv, "compressed with Snappy; decompress it first"},
      {"\xd0\xcf\x11\xe0", "an Office document (.xls, .doc); save it as CSV or as text"},
      {"%PDF-", "a PDF document; extract its text, as `pdftotext` does"},
  };
  for (const auto& [magic, advice, offset] : kSignatures) {
    if (start.size() > offset && start.substr(offset).starts_with(magic)) {
      Reject("{} is {}", path.string(), advice);
    }
  }
}

}  // namespace

InputFile::InputFile(Path path)
    : path_(std::move(path)),
      content_(std::make_unique<StoredInput>(path_)),
      stored_(content_.get()) {
  for (int depth = 0;; ++depth) {
    const std::string_view start = content_->Peek(kSignatureBytes);
    const Compression* compression = CompressionOf(start);
    if (compression == nullptr) {
      RejectLfsPointer(path_, start);
      RejectUnreadFormat(path_, start);
      return;
    }
    if (depth == kMostCompressions) {
      Reject("{} is compressed more than {} times over", path_.string(), kMostCompressions);
    }
    content_ = std::make_unique<DecompressedInput>(path_, std::move(content_), *compression);
  }
}

InputFile::~InputFile() = default;

std::string_view InputFile::Read() {
  const std::string_view block =
      content_->Peek(InputFile::kBlockBytes).substr(0, InputFile::kBlockBytes);
  content_->Consume(block.size());
  return block;
}

int64_t InputFile::stored_bytes_read() const { return stored_->consumed(); }

std::string ContentExtension(const Path& path) {
  const Path name = absl::AsciiStrToLower(path.filename().string());
  for (const char* compressed : {".gz", ".zst", ".zstd", ".xz", ".bz2"}) {
    if (name.extension() == compressed) return name.stem().extension();
  }
  return name.extension();
}

}  // namespace starmoe
