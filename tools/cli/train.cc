#include "recipes/report/report.h"
#include "recipes/run/resume.h"
#include "recipes/run/train_run.h"
#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"

namespace starmoe::cli {

int RunTrain(const TrainArguments& arguments) {
  const Launch launch = TakeRank(arguments.ranks);
  Recipe recipe = LoadRecipeToTrain(arguments.recipe, arguments.overrides);
  if (const int64_t ranks = RanksToStart(launch, arguments.ranks, recipe.device); ranks > 1) {
    LayOut(recipe, ranks);  // An error is then printed once, not by every rank.
    return RunLocalRanks(ranks, OwnArguments());
  }
  const auto [signal, folder] = Train(recipe, launch, stdout);
  if (signal != 0) return 128 + signal;
  if (launch.rank == 0) WriteOwnReport(folder);
  return 0;
}

}  // namespace starmoe::cli
