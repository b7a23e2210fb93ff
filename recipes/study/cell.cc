#include "recipes/study/cell.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/footprint.h"
#include "recipes/run/run_folder.h"
#include "recipes/run/train_run.h"

namespace starmoe {
namespace {

// Beyond the keys that no run may change.
bool AffectsResult(const std::string& key) {
  return key.starts_with("optimizer.") || key.starts_with("data.valid") ||
         key.ends_with("batch_size") || key == "train.steps" || key == "train.epochs" ||
         key == "checkpoint.select" || key == "data.label_smoothing" ||
         key == "data.least_crop_area" || key == "data.flip" || key == "precision" ||
         key == "model.init_from" || key == "callbacks";
}

}  // namespace

void CheckUnchanged(const Study& study, size_t cell) {
  const Recipe recipe = study.RecipeOf(cell);
  if (!CheckpointsOf(recipe.out).HasAny()) return;
  for (const auto& [key, before, after] :
       Differences(ReadSavedRecipe(recipe.out), Fields::Write(recipe))) {
    const bool is_open =
        (key == "precision" && after == "auto") || (key == "train.steps" && after == "0");
    if (!AffectsResult(key) || is_open) continue;
    Reject("{} was trained with {} {}, not {}; set out=FOLDER to start a new study", recipe.out,
           key, before, after);
  }
}

void CheckFits(const Arm& arm) {
  Recipe recipe = arm.recipe;
  // A vocabulary that is still open counts as the smallest.
  recipe.model.vocab_size = std::max<int64_t>(recipe.model.vocab_size, 1);
  try {
    CheckFits(MeasureFootprint(recipe), *recipe.device.NewBackend());
  } catch (const Error& error) {
    Fail(error.code(), "{}: {}", arm.name, error.what());
  }
}

CellOutcome RunCell(const Study& study, size_t cell) {
  const Recipe recipe = study.RecipeOf(cell);
  Inform("cell {} of 0-{}: {}", cell, study.cells() - 1, recipe.out);
  try {
    return {.signal = Train(recipe, Launch(), stderr)};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAborted) throw;
    Warn("{}: {}", recipe.out, error.what());
    return {.diverged = true};
  }
}

}  // namespace starmoe
