#include "recipes/run/train_run.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {

int RunTrain(const RecipeArguments& arguments) {
  const int signal = Train(LoadRecipe(arguments.recipe, arguments.overrides), stdout);
  return signal == 0 ? 0 : 128 + signal;
}

}  // namespace starmoe::cli
