#include "recipes/run/preflight.h"

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/starting_point.h"
#include "recipes/run/branch.h"
#include "recipes/run/resume.h"
#include "recipes/run/run_folder.h"

namespace starmoe {

void PreflightRun(const Recipe& recipe) {
  CheckOutFolder(recipe.out, recipe.WritesProbes());
  const auto checkpoint = CheckpointsOf(recipe.out).NewestWithIntact(kRecipeFile);
  const auto point = checkpoint ? std::nullopt : OpenBranchPoint(recipe.train.branch_from);
  const std::unique_ptr<Tokenizer> tokenizer = ChooseTokenizer(recipe, point ? point : checkpoint);
  if (point) {
    CheckCanBranch(*point, recipe);
    return AnnounceRateJump(*point, recipe);
  }
  if (checkpoint) {
    CheckSameRun(*checkpoint, Fields::Write(recipe));
    AnnounceRateJump(*checkpoint, recipe);
    if (recipe.parent && recipe.parent->CheckWeights()) {
      CheckSameInputs(*checkpoint, recipe, {{kParentInput, InputOf(*recipe.parent)}});
    }
    return Inform("{} has a run, which this continues from step {}", recipe.out,
                  checkpoint->Counter("step"));
  }
  if (!recipe.parent) return;
  const StoredModel& stored = *recipe.parent;
  if (stored.IsConfigAlone())
    return Warn("{} has only a config.json; training will need its weights", stored.name());
  if (!tokenizer && recipe.data->UsesTokenizer() == TaskConfig::TokenizerUse::kRequired) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           stored.name());
  }
  if (!stored.CheckWeights()) {
    return Inform("the weights of {} are on the hub, and are checked once a run downloads them",
                  stored.name());
  }
  PreflightStartFrom(stored, recipe.SettledBy(recipe.RandomData()).model);
}

}  // namespace starmoe
