#pragma once

#include "recipes/recipe/recipe.h"

namespace starmoe {

// Rejects what training would about the run folder, the tokenizer and the weights to start from. It
// reads no data, writes nothing, and keeps no weights in memory.
void PreflightRun(const Recipe& recipe);

}  // namespace starmoe
