#include "recipes/study/cell.h"

#include <unistd.h>

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"
#include "engine/base/terminal.h"
#include "recipes/run/run_folder.h"
#include "recipes/run/train_run.h"
#include "recipes/runner/footprint.h"

namespace starmoe {
namespace {

// Returns the cell's settings that decide what one of its inputs holds.
std::string SettingsBehind(const std::string& input, const Recipe& cell) {
  if (input == kParentInput) return cell.model.init_from;
  if (input == kBranchInput) return cell.train.branch_from;
  const ConfigNode keys = Fields::Write(cell);
  std::string settings;
  for (const char* key : {"data", "callbacks", "model.init_from", "model.vocab_size",
                          "model.labels", "model.segments"}) {
    const bool is_needed = std::string_view(key) != "callbacks" || !input.starts_with("data.");
    if (is_needed && keys.Find(key) != nullptr) settings += ToString(*keys.Find(key)) + "\n";
  }
  return settings;
}

}  // namespace

void CheckUnchanged(const Study& study, size_t cell) {
  const Recipe recipe = study.RecipeOf(cell);
  if (!CheckpointsOf(recipe.out).HasAny()) return;
  const ConfigNode keys = Fields::Write(recipe);
  for (const auto& [key, before, after] : Differences(ReadCompletedRecipe(recipe.out), keys)) {
    // Keys with more impact than this are refused when the run is resumed.
    const bool affects_result =
        keys.MeaningOf(key).impact == Impact::kResult ||
        (key == "train.eval_every" && recipe.checkpoint.select == CheckpointConfig::Select::kBest);
    const bool is_open =
        (key == "precision" && after == "auto") || (key == "train.steps" && after == "0");
    if (!affects_result || is_open) continue;
    Reject("{} was trained with {} {}, not {}; remove it, or set out=FOLDER to start a new study",
           recipe.out, key, before, after);
  }
}

int64_t CheckFits(const Arm& arm) {
  Recipe recipe = arm.recipe;
  // A vocabulary size that is not yet known counts as 1.
  recipe.model.vocab_size = std::max<int64_t>(recipe.model.vocab_size, 1);
  try {
    const Footprint footprint = MeasureFootprint(recipe);
    const std::unique_ptr<Backend> backend = recipe.device.NewBackend();
    CheckFits(footprint, *backend);
    if (recipe.device.MayUseGpus()) return recipe.device.DefaultRanks();
    // The allowance is for the program, its data, and a vocabulary that is not yet known.
    constexpr int64_t kAllowance = 512 << 20;
    return std::clamp<int64_t>(backend->AvailableBytes() / (2 * footprint.bytes() + kAllowance), 1,
                               ThreadCount());
  } catch (const Error& error) {
    Fail(error.code(), "{}: {}", arm.name, error.what());
  }
}

SharedInputs::SharedInputs(const Study& study) {
  for (size_t cell = 0; cell < study.cells(); ++cell) {
    const Recipe recipe = study.RecipeOf(cell);
    if (CheckpointsOf(recipe.out).HasAny()) Add(recipe, ReadInputs(recipe.out));
  }
}

void SharedInputs::Add(const Recipe& cell, const RunInputs& inputs) {
  for (const auto& [key, input] : inputs) {
    const auto& [folder, first] =
        first_uses_.try_emplace({key, SettingsBehind(key, cell)}, FirstUse{cell.out, input})
            .first->second;
    if (first.fingerprint == input.fingerprint) continue;
    Reject(
        "{} and {} cannot be compared, as their inputs differ; restore those, or remove one of the "
        "folders, or set out=FOLDER to start a new study:{}",
        folder, cell.out, InputDifferences({{key, first}}, {{key, input}}));
  }
}

CellOutcome RunCell(const Study& study, size_t cell, SharedInputs& shared, int64_t device_index) {
  const Recipe recipe = study.RecipeOf(cell);
  Inform("cell {} of 0-{}: {}", cell, study.cells() - 1, recipe.out);
  try {
    const auto [signal, folder] =
        Train(recipe, Launch{.local_rank = device_index}, OpenResultStream(STDERR_FILENO).get(),
              [&](const RunInputs& inputs) { shared.Add(recipe, inputs); });
    if (folder == recipe.out) return {.signal = signal};
    Reject("{} was moved; to go on, give the study's new place as `out`", study.out.string());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAborted) throw;
    Warn("{}: {}", recipe.out, error.what());
    return {.diverged = true};
  }
}

}  // namespace starmoe
