#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "data/text/shard_record.h"
#include "engine/base/file.h"

namespace starmoe {

inline constexpr const char* kInputsFile = "inputs.json";

inline constexpr const char* kTrainInput = "data.train";
inline constexpr const char* kValidInput = "data.valid";
inline constexpr const char* kTokenizerInput = "data.tokenizer";
inline constexpr const char* kParentInput = "model.init_from";
inline constexpr const char* kBranchInput = "train.branch_from";

// Something outside the recipe that decides a result, known by its content.
struct RunInput {
  std::string name;  // Messages show the name, but only the fingerprint is compared.
  uint64_t fingerprint;
};

// The keys are those above, and the names that callbacks give.
using RunInputs = std::map<std::string, RunInput>;

// These take a run folder or a checkpoint. One that has no such file has no known inputs.
RunInputs ReadInputs(const Path& folder);
void WriteInputs(const Path& folder, const RunInputs& inputs);

// A line that says how an input differs, each after a newline; empty if all that both have agree.
std::string InputDifferences(const RunInputs& before, const RunInputs& now);

class StoredModel;

RunInput InputOf(const StoredModel& parent);

// The model's own tokenizer; null if it has none, or one that we cannot read. Shards serve then.
std::unique_ptr<Tokenizer> ReadableTokenizer(const StoredModel& model);

// The tokenizer that a model was trained with: its own, or else that of the shards that it saw.
std::optional<TokenizerIdentity> TokenizerIdentityOf(const StoredModel& model);

}  // namespace starmoe
