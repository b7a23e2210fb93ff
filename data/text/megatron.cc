#include "data/text/megatron.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <string_view>
#include <system_error>
#include <utility>

#include "engine/base/error.h"

namespace starmoe {
namespace {

static_assert(std::endian::native == std::endian::little);

// An index is this header, then i32 lengths[sequences], i64 byte_offsets[sequences],
// i64 document_bounds[bounds] and, in multimodal data, i8 modes[sequences]. Nothing is aligned.
struct [[gnu::packed]] Header {
  char magic[9] = "MMIDIDX\0";
  uint64_t version = 1;
  uint8_t dtype = 0;
  uint64_t sequences = 0;
  uint64_t bounds = 0;
};

enum StoredType : uint8_t { kU8 = 1, kI8 = 2, kI16 = 3, kI32 = 4, kI64 = 5, kU16 = 8 };

constexpr int64_t kMaxU16Vocabulary = 65'499;  // Megatron's own threshold.
constexpr int32_t kMaxInt32 = std::numeric_limits<int32_t>::max();
constexpr size_t kBufferBytes = 1 << 20;

// Calls `use` with a value of the stored type, unless that is not an integer.
template <typename Use>
void WithType(uint8_t dtype, Use use) {
  if (dtype == kU8) use(uint8_t{});
  if (dtype == kI8) use(int8_t{});
  if (dtype == kI16) use(int16_t{});
  if (dtype == kU16) use(uint16_t{});
  if (dtype == kI32) use(int32_t{});
  if (dtype == kI64) use(int64_t{});
}

int64_t TokenBytes(uint8_t dtype) {
  int64_t bytes = 0;
  WithType(dtype, [&](auto token) { bytes = sizeof token; });
  return bytes;
}

template <typename T>
T Load(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

template <typename T>
void Store(const T& value, std::string& buffer, OutputFile& file) {
  buffer.append(reinterpret_cast<const char*>(&value), sizeof value);
  if (buffer.size() < kBufferBytes) return;
  file.Write(buffer);
  buffer.clear();
}

Header ReadHeader(std::span<const std::byte> index, const std::string& name) {
  const Header expected;
  if (index.size() < sizeof expected ||
      std::memcmp(index.data(), expected.magic, sizeof expected.magic) != 0) {
    Reject("{} is not a Megatron index: it lacks the MMIDIDX header", name);
  }
  const auto header = Load<Header>(index.data(), 0);
  const uint64_t version = header.version, sequences = header.sequences, bounds = header.bounds;
  if (version != expected.version) Reject("{} has version {}; only 1 is known", name, version);
  if (TokenBytes(header.dtype) == 0) {
    Reject("{} has the dtype code {}, which is not an integer type", name, int{header.dtype});
  }
  const uint64_t size = sizeof header + 12 * sequences + 8 * bounds;
  if (sequences > index.size() || bounds > index.size() ||
      (index.size() != size && index.size() != size + sequences)) {
    Reject("{} is truncated or damaged: its {} bytes do not fit {} sequences and {} bounds", name,
           index.size(), sequences, bounds);
  }
  return header;
}

}  // namespace

MegatronReader::MegatronReader(const Path& prefix) : path_(prefix.string() + ".bin"), data_(path_) {
  ReadIndex(prefix.string() + ".idx");
}

void MegatronReader::ReadIndex(const Path& index) {
  const MappedFile file(index);
  const Header header = ReadHeader(file.bytes(), index);
  dtype_ = header.dtype;
  const auto sequences = static_cast<int64_t>(header.sequences);
  const std::byte* lengths = file.bytes().data() + sizeof header;
  const std::byte* offsets = lengths + sequences * sizeof(int32_t);
  const int64_t token_bytes = TokenBytes(dtype_);
  const int64_t data_bytes = std::ssize(data_.bytes());
  int64_t end = -1, furthest = 0;
  for (int64_t i = 0; i < sequences; ++i) {
    const auto length = Load<int32_t>(lengths, i);
    const auto offset = Load<int64_t>(offsets, i);
    if (length < 0 || offset < 0 || offset % token_bytes != 0) {
      Reject("{} is damaged: sequence {} has {} tokens at byte {}", index.string(), i, length,
             offset);
    }
    if (offset > data_bytes - length * token_bytes) {
      Reject("{} is truncated: it has {} bytes, but {} puts {} tokens at byte {}", path_.string(),
             data_bytes, index.string(), length, offset);
    }
    if (length == 0) continue;
    if (offset != end) runs_.push_back({tokens_, offset});
    tokens_ += length;
    end = offset + length * token_bytes;
    furthest = std::max(furthest, end);
  }
  if (furthest != data_bytes) {
    Reject("{} has {} bytes but {} describes {}; they are not a pair", path_.string(), data_bytes,
           index.string(), furthest);
  }
}

void MegatronReader::Read(int64_t first, std::span<int32_t> out) const {
  STARMOE_CHECK(first >= 0 && first + std::ssize(out) <= tokens_);
  while (!out.empty()) {
    const auto next = std::ranges::upper_bound(runs_, first, {}, &Run::first_token);
    const Run& run = *(next - 1);
    const int64_t run_end = next == runs_.end() ? tokens_ : next->first_token;
    const int64_t count = std::min(std::ssize(out), run_end - first);
    const std::byte* stored = data_.bytes().data() + run.byte_offset;
    WithType(dtype_, [&]<typename Stored>(Stored) {
      for (int64_t i = 0; i < count; ++i) {
        const auto value = Load<Stored>(stored, first - run.first_token + i);
        if (std::cmp_less(value, 0) || std::cmp_greater(value, kMaxInt32)) {
          Reject("{} holds {}, which is in no vocabulary", path_.string(), value);
        }
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 tokens are numbers, checked above.
        out[i] = static_cast<int32_t>(value);
      }
    });
    first += count;
    out = out.subspan(count);
  }
}

MegatronWriter::MegatronWriter(const Path& prefix, int64_t vocab_size)
    : prefix_(prefix),
      dtype_(vocab_size <= kMaxU16Vocabulary ? kU16 : kI32),
      data_(prefix_ + ".bin.partial") {}

MegatronWriter::~MegatronWriter() {
  std::error_code ignored;
  std::filesystem::remove(prefix_ + ".bin.partial", ignored);
  std::filesystem::remove(prefix_ + ".idx.partial", ignored);
}

void MegatronWriter::Append(std::span<const int32_t> tokens) {
  for (const int32_t token : tokens) {
    if (open_length_ == kMaxInt32) {
      lengths_.push_back(std::exchange(open_length_, 0));
      continuations_.push_back(std::ssize(lengths_));
    }
    ++open_length_;
    if (dtype_ == kU16) {
      Store(static_cast<uint16_t>(token), unwritten_, data_);
    } else {
      Store(token, unwritten_, data_);
    }
  }
}

void MegatronWriter::EndDocument() { lengths_.push_back(std::exchange(open_length_, 0)); }

void MegatronWriter::Finish() {
  STARMOE_CHECK(open_length_ == 0, "the last document was not ended");
  data_.Write(unwritten_);
  data_.Sync();
  WriteIndex(prefix_ + ".idx.partial");
  // Two renames are not atomic, and no index is better than one for other data.
  std::error_code ignored;
  std::filesystem::remove(prefix_ + ".idx", ignored);
  Publish(prefix_ + ".bin.partial", prefix_ + ".bin");
  Publish(prefix_ + ".idx.partial", prefix_ + ".idx");
}

void MegatronWriter::WriteIndex(const Path& path) const {
  OutputFile file(path);
  std::string buffer;
  Store(Header{.dtype = dtype_,
               .sequences = lengths_.size(),
               .bounds = lengths_.size() - continuations_.size() + 1},
        buffer, file);
  for (const int32_t length : lengths_) Store(length, buffer, file);
  int64_t offset = 0;
  for (const int32_t length : lengths_) {
    Store(offset, buffer, file);
    offset += length * TokenBytes(dtype_);
  }
  for (int64_t bound = 0; bound <= std::ssize(lengths_); ++bound) {
    if (!std::ranges::binary_search(continuations_, bound)) Store(bound, buffer, file);
  }
  file.Write(buffer);
  file.Sync();
}

}  // namespace starmoe
