#pragma once

#include <cstdint>

#include "recipes/recipe/recipe.h"

namespace starmoe {

struct Footprint {
  Precision precision;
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

struct StepWork {
  int64_t kernel_calls = 0;
  int64_t traffic_bytes =
      0;  // What they read and write, but for the model's matmuls and attention.
};

// Counts one rank's work in a step that is not logged, by a dry run.
StepWork MeasureStepWork(const Recipe& recipe, const Mesh& mesh = {});

// Rejects, with the sizes, a run that the device has no room for.
void CheckFits(const Footprint& footprint, const Backend& backend);

}  // namespace starmoe
