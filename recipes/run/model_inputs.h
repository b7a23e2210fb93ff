#pragma once

#include "recipes/run/recipe.h"

namespace starmoe {

// Rejects what a new run would about the recipe's tokenizer and the weights that it starts from.
// It reads no data and keeps no weights in memory. A run that has a checkpoint needs neither input.
void CheckModelInputs(Recipe recipe);

}  // namespace starmoe
