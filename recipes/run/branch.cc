#include "recipes/run/branch.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {

std::optional<Checkpoint> OpenBranchPoint(const std::string& location) {
  if (location.empty()) return {};
  std::optional<Checkpoint> point =
      IsCheckpoint(location) ? Checkpoint(location) : CheckpointsOf(location).Newest();
  if (!point)
    Reject("train.branch_from: {} is neither a checkpoint nor a run that has one", location);
  return point;
}

std::optional<Checkpoint> PeekAtBranchPoint(const std::string& location) {
  if (location.empty()) return {};
  const std::optional<Checkpoint> point =
      IsCheckpoint(location) ? Checkpoint::Trusted(location)
                             : CheckpointsOf(location).NewestWithIntact(kRecipeFile);
  // Opening it in full says what is wrong.
  return point && point->IsIntact(kRecipeFile) ? point : OpenBranchPoint(location);
}

void CheckCanBranch(const Checkpoint& point, const Recipe& recipe) {
  const ConfigNode keys = Fields::Write(recipe);
  for (const auto& [key, before, after] : Differences(ReadCompletedRecipe(point.folder()), keys)) {
    // Another batch size would change how many epochs are already done.
    const bool moves_epochs = key == "train.batch_size" && recipe.train.epochs > 0;
    const bool is_other_model = key.starts_with("model.") && keys.MeaningOf(key).changes_logits;
    if (!is_other_model && !moves_epochs && key != "task" && key != "optimizer.type") continue;
    Reject("train.branch_from: {} has {} {}, not {}; model.init_from takes its weights alone",
           point.folder().string(), key, before, after);
  }
  const int64_t step = point.Counter("step"), steps = recipe.train.steps;
  if (steps == 0 || steps > step) return;  // A run by epochs has no steps until its data is open.
  Reject("train.branch_from: {} is at step {}, so train.steps ({}) must be above that",
         point.folder().string(), step, steps);
}

void AnnounceRateJump(const Checkpoint& checkpoint, const Recipe& recipe) {
  constexpr double kLeastJump = 0.01;
  const int64_t step = checkpoint.Counter("step");
  const ConfigNode saved = ReadSavedRecipe(checkpoint.folder());
  if (step >= recipe.train.steps || saved.Find("optimizer") == nullptr) return;
  OptimizerConfig earlier;
  Fields::Read(*saved.Find("optimizer"), earlier, "optimizer");
  const double before = earlier.LearningRate(step, ValueAt<int64_t>(saved, "train.steps")),
               after = recipe.optimizer.LearningRate(step, recipe.train.steps);
  if (std::abs(after - before) <= kLeastJump * std::max(before, after)) return;
  Warn(
      "the learning rate jumps from {:.3g} to {:.3g} at step {}, since the schedule has changed. "
      "Under optimizer.schedule wsd, a checkpoint from before the decay goes on without a jump",
      before, after, step);
}

}  // namespace starmoe
