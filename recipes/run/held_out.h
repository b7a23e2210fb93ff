#pragma once

#include <span>

#include "recipes/run/recipe.h"

namespace starmoe {

// Whether files that both data.train and data.valid name stay in training; it then warns. They stay
// if the two lists are the same, which asks to score the training data, and in a run that began so.
bool TrainsOnHeldOutFiles(const Recipe& recipe);

// Tells the user that files, of which `example` is one or is the folder, are left out of training;
// or rejects if none remain.
void AnnounceHeldOut(const Path& example, size_t left_out, size_t remaining);

// Rejects a table that a new run lists twice, if data.valid_fraction could hold out one copy.
void CheckNoFileRepeats(const Recipe& recipe, std::span<const Input> train);

}  // namespace starmoe
