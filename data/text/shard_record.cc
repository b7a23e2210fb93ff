#include "data/text/shard_record.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <utility>

#include "data/core/utf8.h"
#include "data/tables/values.h"
#include "data/text/megatron.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

constexpr int64_t kRecordedTokens = 1 << 18;  // A corpus may have thousands of shards to check.

struct ShardRecord {
  Path file;
  TokenizerIdentity tokenizer;
  uint64_t checksum;
};

std::optional<ShardRecord> ReadRecordOf(const Path& shard) {
  const Path file = Path(shard).replace_extension(kShardRecordEnding);
  if (shard.extension() != ".bin" || !std::filesystem::exists(file)) return std::nullopt;
  const nlohmann::json fields = ReadJsonObject(file);
  const auto text = [&](const char* key) {
    if (fields.contains(key) && fields[key].is_string()) return fields[key].get<std::string>();
    Reject("{} is damaged: it has no '{}'", file.string(), key);
  };
  const auto hash = [&](const char* key) {
    if (uint64_t value = 0; absl::SimpleHexAtoi(text(key), &value)) return value;
    Reject("{} is damaged: its '{}' is no hash", file.string(), key);
  };
  return ShardRecord{file, {hash("vocabulary"), text("tokenizer")}, hash("checksum")};
}

// Formats differ in what they make of a leading space, and of the unknown token.
std::string TextOfId(const Tokenizer& tokenizer, int32_t id) {
  const std::string text(Trimmed(ReplaceInvalidUtf8(tokenizer.Decode({&id, 1}))));
  return text == "\u2047" ? "" : text;
}

}  // namespace

TokenizerIdentity IdentityOf(const Tokenizer& tokenizer, std::string name) {
  uint64_t hash = 0;
  for (int32_t id = 0; id < tokenizer.vocab_size(); ++id) {
    const std::string text = TextOfId(tokenizer, id);
    if (!text.empty()) hash = Hash(text, hash + id);
  }
  return {hash, std::move(name)};
}

std::string FirstConflict(const Tokenizer& one, const Tokenizer& other) {
  for (int32_t id = 0; id < std::min(one.vocab_size(), other.vocab_size()); ++id) {
    const std::string first = TextOfId(one, id), second = TextOfId(other, id);
    if (first == second || first.empty() || second.empty()) continue;
    return fmt::format("the id {} is {} in one and {} in the other", id, Shown(first),
                       Shown(second));
  }
  return "";
}

void WriteShardRecord(const Path& prefix, const TokenizerIdentity& tokenizer) {
  const Shard shard(prefix.string() + ".bin", MegatronFormat);
  const nlohmann::ordered_json record = {
      {"tokenizer", tokenizer.name},
      {"vocabulary", fmt::format("{:016x}", tokenizer.vocabulary)},
      {"checksum", fmt::format("{:016x}", shard.Checksum(kRecordedTokens))}};
  WriteFileAtomically(prefix.string() + kShardRecordEnding,
                      record.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void CheckAgainstRecord(const Shard& shard) {
  const std::optional<ShardRecord> record = ReadRecordOf(shard.path());
  if (!record || record->checksum == shard.Checksum(kRecordedTokens)) return;
  Reject(
      "{} is damaged, or has changed since it was prepared; if another program made it, remove {}",
      shard.path().string(), record->file.string());
}

std::optional<TokenizerIdentity> CommonTokenizer(std::span<const Input> inputs,
                                                 std::optional<TokenizerIdentity> expected) {
  for (const Input& input : inputs) {
    const std::optional<ShardRecord> record =
        input.is_shard() ? ReadRecordOf(input.path) : std::nullopt;
    if (!record) continue;
    const auto& [vocabulary, name] = record->tokenizer;
    if (!expected) expected = {vocabulary, fmt::format("{} ({})", input.path.string(), name)};
    if (vocabulary == expected->vocabulary) continue;
    Reject(
        "{} was prepared with the tokenizer {}, whose ids mean other text than those of {}; "
        "prepare it again",
        input.path.string(), name, expected->name);
  }
  return expected;
}

}  // namespace starmoe
