#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/selftest/selftest.h"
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

// Takes the recipe's first training step. Rounding flips near ties between experts, which changes
// gradients far more than it does otherwise. So the step follows `pinned` if that is given: the
// routes of one process that took all ranks' tokens at once.
StepGradients TakeFirstStep(const Recipe& recipe, const TaskData& data, Device& device,
                            Precision precision, const StepRoutes* pinned = nullptr);

// One step on a trusted back end, in both types and with the same routes. How far the two differ
// shows how much rounding each gradient suffers, whatever the model and the size of the gradient.
struct GradientBaseline {
  StepGradients fp32, bf16;
};

// Holds each tensor to the baseline in blocks of rows, so that a wrong head or expert cannot hide
// among larger gradients. The detail names the worst block, and any other tensors that fail.
CaseResult CompareGradients(const StepGradients& actual, Precision precision,
                            const GradientBaseline& baseline);

// Checks every tensor's gradient after a step of two micro-batches of random samples.
class GradientCheck {
 public:
  // The recipe's batch is replaced by two of its micro-batches for each of the ranks.
  GradientCheck(Recipe recipe, std::unique_ptr<Backend> trusted, int64_t ranks);

  // Every rank must call it, and each judges its own shards.
  CaseResult Run(Device& device, Precision precision);

  // Computes the baseline on first use.
  const GradientBaseline& Baseline();

 private:
  Recipe recipe_;
  TaskData data_;
  Device trusted_;
  int64_t ranks_;
  std::optional<GradientBaseline> baseline_;
};

}  // namespace starmoe
