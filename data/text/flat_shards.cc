#include "data/text/flat_shards.h"

#include <algorithm>
#include <cstring>

#include "engine/base/error.h"

namespace starmoe {
namespace {

constexpr int64_t kLlmcHeaderBytes = 1024;
constexpr int32_t kGpt2Magic = 20240520, kGpt2Version = 1;
constexpr int32_t kLlama3Magic = 20240801, kLlama3Version = 7;

struct LlmcHeader {
  int32_t magic = 0;
  int32_t version = 0;
  int32_t tokens = 0;

  explicit LlmcHeader(std::span<const std::byte> content) {
    if (content.size() >= sizeof *this) std::memcpy(this, content.data(), sizeof *this);
  }

  bool present() const { return magic == kGpt2Magic || magic == kLlama3Magic; }
};

Path IndexOf(const Path& file) { return Path(file).replace_extension(".idx"); }

// Read as 16-bit tokens, 32-bit ones alternate between any value and a very small one.
bool LooksLike32Bits(std::span<const std::byte> content) {
  constexpr size_t kLeast = 64, kMost = 1 << 14;
  constexpr uint32_t kLargestVocabulary = 1 << 19;
  std::vector<uint32_t> words(std::min(content.size() / sizeof(uint32_t), kMost));
  if (words.size() < kLeast) return false;
  std::memcpy(words.data(), content.data(), words.size() * sizeof(uint32_t));
  const uint32_t largest = std::ranges::max(words);
  return largest < kLargestVocabulary &&
         std::ranges::any_of(words, [](uint32_t word) { return (word & 0xffff) > 0xff; });
}

ShardLayout BareLayout(const Path& file, std::span<const std::byte> content, TokenType type) {
  if (AsChars(content).starts_with("\x93NUMPY")) {
    Reject("{} has NumPy's header; write bare tokens with tofile(), not save()", file.string());
  }
  const bool is_paired = file.extension() == ".bin" && std::filesystem::exists(IndexOf(file));
  if (is_paired || LlmcHeader(content).present()) {
    Reject("{} has {}, which gives its type; name the file without one", file.string(),
           is_paired ? "a Megatron index" : "an llm.c header");
  }
  const int64_t token_bytes = TokenBytes(type);
  if (std::ssize(content) % token_bytes != 0) {
    Reject("{} has {} bytes, which is no whole number of {}-bit tokens", file.string(),
           content.size(), 8 * token_bytes);
  }
  return {type, std::ssize(content) / token_bytes, {{0, 0}}};
}

}  // namespace

ShardLayout LlmcFormat(const Path& file, std::span<const std::byte> content) {
  const LlmcHeader header(content);
  if (!header.present()) {
    Reject(
        "{0} has no llm.c header, and there is no Megatron index {1}; if it is bare tokens, as "
        "from nanoGPT, give their type: 'uint16:{0}' or 'uint32:{0}'",
        file.string(), IndexOf(file).string());
  }
  const bool is_gpt2 = header.magic == kGpt2Magic;
  if (const int32_t known = is_gpt2 ? kGpt2Version : kLlama3Version; header.version != known) {
    Reject("{} has llm.c's version {}; only {} is known with the magic number {}", file.string(),
           header.version, known, header.magic);
  }
  const TokenType type = is_gpt2 ? TokenType::kU16 : TokenType::kU32;
  const int64_t bytes = kLlmcHeaderBytes + header.tokens * TokenBytes(type);
  if (header.tokens < 0 || std::ssize(content) != bytes) {
    Reject("{} is truncated or damaged: it has {} bytes, but its header's {} tokens need {}",
           file.string(), content.size(), header.tokens, bytes);
  }
  return {type, header.tokens, {{0, kLlmcHeaderBytes}}};
}

ShardLayout Uint16Format(const Path& file, std::span<const std::byte> content) {
  ShardLayout layout = BareLayout(file, content, TokenType::kU16);
  if (LooksLike32Bits(content)) {
    Reject("every second token of {0} is below 8, as if they had 32 bits; write 'uint32:{0}'",
           file.string());
  }
  return layout;
}

ShardLayout Uint32Format(const Path& file, std::span<const std::byte> content) {
  return BareLayout(file, content, TokenType::kU32);
}

}  // namespace starmoe
