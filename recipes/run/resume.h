#pragma once

// What it takes for a command to continue the run in its folder.

#include <string>
#include <vector>

#include "recipes/model/run_inputs.h"
#include "recipes/recipe/recipe.h"

namespace starmoe {

// The counters that a run adds to the trainer's. docs/runs.md says what they hold.
inline constexpr const char* kDataCounter = "data_fingerprint";
inline constexpr const char* kSamplesPerPassCounter = "pooled_samples";
inline constexpr const char* kKeptUntilCounter = "kept_until";

// Works as LoadRecipe does, but if `out` has a checkpoint, or else train.branch_from names one, the
// keys that nothing gives keep its values.
Recipe LoadRecipeToTrain(const std::string& name, const std::vector<std::string>& overrides,
                         DownloadWeights download = DownloadWeights::kYes);

// A new run takes the tokenizer that is given, if any. One that has a checkpoint goes on with its
// own copy. Rejects a named one that disagrees with that copy, or with the parent.
std::unique_ptr<Tokenizer> ChooseTokenizer(const Recipe& recipe,
                                           const std::optional<Checkpoint>& checkpoint);

// Rejects a resolved recipe that would make a different run of the one in `checkpoint`. Returns the
// changes that are allowed, each after a newline.
std::string CheckSameRun(const Checkpoint& checkpoint, const ConfigNode& recipe);

// Rejects inputs that differ from the checkpoint's. Returns the record to go on with, which keeps
// the inputs that are no longer used.
RunInputs CheckSameInputs(const Checkpoint& checkpoint, const Recipe& recipe, RunInputs inputs);

// Runs that recorded no inputs chose a classifier's data.valid_samples in another way, so their
// best score is of other examples.
bool BestScoreIsStale(const Checkpoint& checkpoint, const Recipe& recipe);

// The last step whose checkpoint is never to be pruned. New settings that keep less apply only to
// new checkpoints.
int64_t LastProtectedStep(const Checkpoint& checkpoint, const Recipe& recipe);

}  // namespace starmoe
