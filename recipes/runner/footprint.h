#pragma once

#include <cstdint>

#include "recipes/recipe/recipe.h"

namespace starmoe {

struct Footprint {
  DType compute_type;
  int64_t total_parameters;
  int64_t trained_parameters;  // Those that are not frozen.
  int64_t active_parameters;
  int64_t flops_per_token;
  int64_t state_bytes;       // Weights, gradients and the optimizer's moments.
  int64_t activation_bytes;  // The rest of what a step holds.

  int64_t bytes() const { return state_bytes + activation_bytes; }
};

// Makes a dry run of one rank's training step, on the recipe's RandomData.
Footprint MeasureFootprint(const Recipe& recipe, const Mesh& mesh = {});

// Rejects, with the sizes, a run that the device has no room for.
void CheckFits(const Footprint& footprint, const Backend& backend);

}  // namespace starmoe
