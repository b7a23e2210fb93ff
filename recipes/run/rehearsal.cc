#include "recipes/run/rehearsal.h"

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/resume.h"
#include "recipes/run/run_data.h"
#include "recipes/run/run_folder.h"
#include "recipes/run/starting_point.h"

namespace starmoe {

void RehearseRun(Recipe recipe) {
  CheckOutFolder(recipe.out, recipe.WritesProbes());
  const auto checkpoint = CheckpointsOf(recipe.out).NewestWithIntact(kRecipeFile);
  const std::unique_ptr<Tokenizer> tokenizer = ChooseTokenizer(recipe, checkpoint);
  if (checkpoint) {
    CheckSameRun(*checkpoint, Fields::Write(recipe));
    if (recipe.source && recipe.source->CheckWeights()) {
      CheckSameInputs(*checkpoint, recipe, {{kParentInput, InputOf(*recipe.source)}});
    }
    return Inform("{} has a run, which this continues from step {}", recipe.out,
                  checkpoint->Counter("step"));
  }
  if (!recipe.source) return;
  const ModelSource& source = *recipe.source;
  if (!tokenizer && recipe.data.type == DataConfig::Type::kTexts) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           source.name());
  }
  if (!source.CheckWeights()) {
    return Inform("the weights of {} are on the hub, and are checked once a run downloads them",
                  source.name());
  }
  SettleWithoutData(recipe);
  RehearseStartFrom(source, recipe.model);
}

}  // namespace starmoe
