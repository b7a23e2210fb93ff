#pragma once

#include <cstdio>

#include "engine/comm/launch.h"
#include "recipes/run/recipe.h"

namespace starmoe {

// Starts the recipe's run, or continues it from its newest checkpoint. Returns 0 once it is
// finished, or the number of the signal on which it saved and stopped. Callbacks print to
// `results`.
int Train(Recipe recipe, const Launch& launch, std::FILE* results);

}  // namespace starmoe
