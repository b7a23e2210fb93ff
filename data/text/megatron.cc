#include "data/text/megatron.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string_view>
#include <system_error>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

namespace starmoe {
namespace {

// An index is this header, then i32 lengths[sequences], i64 byte_offsets[sequences],
// i64 document_bounds[bounds] and, in multimodal data, i8 modes[sequences]. Nothing is aligned.
struct [[gnu::packed]] Header {
  char magic[9] = "MMIDIDX\0";
  uint64_t version = 1;
  TokenType type = TokenType::kU8;
  uint64_t sequences = 0;
  uint64_t bounds = 0;
};

constexpr int64_t kMaxU16Vocabulary = 65'499;  // Megatron's own threshold.
constexpr int32_t kMaxInt32 = std::numeric_limits<int32_t>::max();
constexpr size_t kBufferBytes = 1 << 20;

template <typename T>
T Load(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

template <typename Visit>
void ForEachLength(const Path& file, Visit visit) {
  std::string bytes;
  ReadBlocks(file, [&](std::string_view block) {
    bytes += block;
    const int64_t count = std::ssize(bytes) / int64_t{sizeof(int32_t)};
    const std::byte* lengths = std::as_bytes(std::span(bytes)).data();
    for (int64_t i = 0; i < count; ++i) visit(Load<int32_t>(lengths, i));
    bytes.erase(0, count * sizeof(int32_t));
  });
}

Header ReadHeader(std::span<const std::byte> index, const std::string& name) {
  RejectLfsPointer(name, AsChars(index));
  const Header expected;
  if (index.size() < sizeof expected ||
      std::memcmp(index.data(), expected.magic, sizeof expected.magic) != 0) {
    Reject("{} is not a Megatron index: it lacks the MMIDIDX header", name);
  }
  const auto header = Load<Header>(index.data(), 0);
  const uint64_t version = header.version, sequences = header.sequences, bounds = header.bounds;
  if (version != expected.version) Reject("{} has version {}; only 1 is known", name, version);
  if (TokenBytes(header.type) == 0 || header.type == TokenType::kU32) {
    Reject("{} has the dtype code {}, which is not an integer type", name,
           static_cast<int>(header.type));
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

ShardLayout MegatronFormat(const Path& file, std::span<const std::byte> content) {
  const Path index = Path(file).replace_extension(".idx");
  const MappedFile mapped(index);
  const Header header = ReadHeader(mapped.bytes(), index);
  ShardLayout layout{header.type};
  const auto sequences = static_cast<int64_t>(header.sequences);
  const std::byte* lengths = mapped.bytes().data() + sizeof header;
  const std::byte* offsets = lengths + sequences * sizeof(int32_t);
  const int64_t token_bytes = TokenBytes(layout.type);
  const int64_t data_bytes = std::ssize(content);
  int64_t end = -1, furthest = 0;
  for (int64_t i = 0; i < sequences; ++i) {
    const auto length = Load<int32_t>(lengths, i);
    const auto offset = Load<int64_t>(offsets, i);
    if (length < 0 || offset < 0 || offset % token_bytes != 0) {
      Reject("{} is damaged: sequence {} has {} tokens at byte {}", index.string(), i, length,
             offset);
    }
    if (offset > data_bytes - length * token_bytes) {
      Reject("{} is truncated: it has {} bytes, but {} puts {} tokens at byte {}", file.string(),
             data_bytes, index.string(), length, offset);
    }
    if (length == 0) continue;
    if (offset != end) layout.runs.push_back({layout.tokens, offset});
    layout.tokens += length;
    end = offset + length * token_bytes;
    furthest = std::max(furthest, end);
  }
  if (furthest != data_bytes) {
    Reject("{} has {} bytes but {} describes {}; they are not a pair", file.string(), data_bytes,
           index.string(), furthest);
  }
  return layout;
}

std::vector<int64_t> MegatronDocumentStarts(const Path& file) {
  const Path index = Path(file).replace_extension(".idx");
  const MappedFile mapped(index);
  const Header header = ReadHeader(mapped.bytes(), index);
  const auto sequences = static_cast<int64_t>(header.sequences);
  const std::byte* lengths = mapped.bytes().data() + sizeof header;
  const std::byte* bounds = lengths + sequences * (sizeof(int32_t) + sizeof(int64_t));
  std::vector<int64_t> starts;
  for (int64_t i = 0, sequence = 0, tokens = 0; i < static_cast<int64_t>(header.bounds); ++i) {
    const auto bound = Load<int64_t>(bounds, i);
    if (bound < sequence || bound > sequences)
      Reject("{} is damaged: document {} starts at sequence {}", index.string(), i, bound);
    for (; sequence < bound; ++sequence) tokens += Load<int32_t>(lengths, sequence);
    starts.push_back(tokens);
  }
  return starts;
}

template <typename Stored, typename T>
void MegatronWriter::Output::WriteAs(std::span<const T> values) {
  unwritten_.resize(unwritten_.size() + values.size() * sizeof(Stored));
  char* end = unwritten_.data() + unwritten_.size() - values.size() * sizeof(Stored);
  for (const T& value : values) {
    const auto stored = static_cast<Stored>(value);
    std::memcpy(end, &stored, sizeof stored);
    end += sizeof stored;
  }
  if (unwritten_.size() >= kBufferBytes) Flush();
}

template <typename T>
void MegatronWriter::Output::Write(const T& value) {
  WriteAs<T, T>(std::span(&value, 1));
}

OutputFile& MegatronWriter::Output::Flush() {
  file_.Write(unwritten_);
  unwritten_.clear();
  return file_;
}

MegatronWriter::MegatronWriter(const Path& prefix, int64_t vocab_size)
    : prefix_(prefix),
      type_(vocab_size <= kMaxU16Vocabulary ? TokenType::kU16 : TokenType::kI32),
      data_(prefix_ + ".bin.partial"),
      lengths_(prefix_ + ".lengths.partial") {}

MegatronWriter::~MegatronWriter() {
  std::error_code ignored;
  for (const char* ending : {".bin.partial", ".lengths.partial", ".idx.partial"}) {
    std::filesystem::remove(prefix_ + ending, ignored);
  }
}

void MegatronWriter::Append(std::span<const int32_t> tokens) {
  while (!tokens.empty()) {
    if (open_length_ == kMaxInt32) {
      EndSequence();
      continuations_.push_back(sequences_);
    }
    const auto part = tokens.first(std::min<size_t>(tokens.size(), kMaxInt32 - open_length_));
    type_ == TokenType::kU16 ? data_.WriteAs<uint16_t>(part) : data_.WriteAs<int32_t>(part);
    open_length_ += static_cast<int32_t>(part.size());
    tokens = tokens.subspan(part.size());
  }
}

void MegatronWriter::EndSequence() {
  lengths_.Write(std::exchange(open_length_, 0));
  ++sequences_;
}

void MegatronWriter::AppendDocumentsOf(MegatronWriter& other) {
  STARMOE_CHECK(open_length_ == 0 && other.open_length_ == 0 && type_ == other.type_);
  other.data_.Flush();
  other.lengths_.Flush();
  ReadBlocks(other.prefix_ + ".bin.partial",
             [&file = data_.Flush()](std::string_view block) { file.Write(block); });
  ReadBlocks(other.prefix_ + ".lengths.partial",
             [&file = lengths_.Flush()](std::string_view block) { file.Write(block); });
  for (const int64_t sequence : other.continuations_) {
    continuations_.push_back(sequences_ + sequence);
  }
  sequences_ += other.sequences_;
}

void MegatronWriter::Finish() {
  STARMOE_CHECK(open_length_ == 0, "the last document was not ended");
  data_.Flush().Sync();
  lengths_.Flush();
  WriteIndex(prefix_ + ".idx.partial");
  // Two renames are not atomic, and no index is better than one for other data.
  std::error_code ignored;
  std::filesystem::remove(prefix_ + ".idx", ignored);
  Publish(prefix_ + ".bin.partial", prefix_ + ".bin");
  Publish(prefix_ + ".idx.partial", prefix_ + ".idx");
}

void MegatronWriter::WriteIndex(const Path& path) const {
  Output index(path);
  const auto sequences = static_cast<uint64_t>(sequences_);
  index.Write(Header{
      .type = type_, .sequences = sequences, .bounds = sequences - continuations_.size() + 1});
  const Path lengths = prefix_ + ".lengths.partial";
  ForEachLength(lengths, [&](int32_t length) { index.Write(length); });
  int64_t offset = 0;
  ForEachLength(lengths, [&](int32_t length) {
    index.Write(offset);
    offset += length * TokenBytes(type_);
  });
  for (int64_t bound = 0; bound <= sequences_; ++bound) {
    if (!std::ranges::binary_search(continuations_, bound)) index.Write(bound);
  }
  index.Flush().Sync();
}

}  // namespace starmoe
