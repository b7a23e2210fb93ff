#pragma once

#include <map>
#include <string>
#include <vector>

#include "recipes/recipe/recipe.h"

namespace starmoe {

// This rank's part of one tensor's gradient: a run of its flattened elements.
struct HostGradient {
  Shape whole;
  int64_t first;
  std::vector<float> values;
};

// Each mask [T,E] that the routers chose in a step, in the order of choosing.
using StepRoutes = std::vector<std::vector<float>>;

struct StepGradients {
  std::map<std::string, HostGradient> tensors;
  double objective;  // The loss with its auxiliary terms; NaN if the step was not finite.
  StepRoutes routes;

  // The share of tokens that this step's own routers would have sent to other experts.
  double rerouted = 0;
};

// Takes the recipe's first training step. Rounding turns near ties between experts, which changes
// gradients far more than it does otherwise. So the step follows `pinned` if that is given: the
// routes of one process that took all ranks' tokens at once.
StepGradients TakeFirstStep(const Recipe& recipe, const TaskData& data, Device& device,
                            DType compute_type, const StepRoutes* pinned = nullptr);

}  // namespace starmoe
