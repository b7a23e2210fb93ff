#pragma once

// `prepare` writes PREFIX.starmoe.json beside a Megatron pair, since the pair cannot say what its
// ids stand for. Shards from other programs have no such record, and are taken on trust.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/text/inputs.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

inline constexpr const char* kShardRecordEnding = ".starmoe.json";

// What a set of token ids means.
struct TokenizerIdentity {
  // A hash of each id's text. Neither the tokenizer's file format nor its special tokens enter it.
  uint64_t vocabulary;
  std::string name;  // The name in messages.
};

TokenizerIdentity IdentityOf(const Tokenizer& tokenizer, std::string name);

// The first id to which two tokenizers give different text, with the texts; empty if there is none.
// Either may have ids that the other lacks.
std::string FirstConflict(const Tokenizer& one, const Tokenizer& other);

void WriteShardRecord(const Path& prefix, const TokenizerIdentity& tokenizer);

// Rejects a shard whose tokens are not those that its record describes.
void CheckAgainstRecord(const Shard& shard);

// The tokenizer that the shards were made with, if any of them or `expected` tells. Rejects shards
// that disagree with one another or with `expected`.
std::optional<TokenizerIdentity> CommonTokenizer(std::span<const Input> inputs,
                                                 std::optional<TokenizerIdentity> expected);

}  // namespace starmoe
