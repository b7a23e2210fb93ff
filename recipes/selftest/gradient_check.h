#pragma once

#include <memory>
#include <optional>

#include "engine/selftest/selftest.h"
#include "recipes/selftest/step_gradients.h"

namespace starmoe {

// One step on a trusted back end, in both types and with the same routes. How far the two differ
// shows how much rounding each gradient suffers, whatever the model and the size of the gradient.
struct GradientBaseline {
  StepGradients fp32, bf16;
};

// Holds each tensor to the baseline in blocks of rows, so that a wrong head or expert cannot hide
// among larger gradients. The detail names the worst block, and any other tensors that fail.
CaseResult CompareGradients(const StepGradients& actual, DType compute_type,
                            const GradientBaseline& baseline);

// Checks every tensor's gradient after a step of two micro-batches of random samples.
class GradientCheck {
 public:
  // The recipe's batch is replaced by two of its micro-batches for each of the ranks.
  GradientCheck(Recipe recipe, std::unique_ptr<Backend> trusted, int64_t ranks);

  // Every rank must call it, and each judges its own shards.
  CaseResult Run(Device& device, DType compute_type);

  // Computed on first use.
  const GradientBaseline& Baseline();

 private:
  Recipe recipe_;
  TaskData data_;
  Device trusted_;
  int64_t ranks_;
  std::optional<GradientBaseline> baseline_;
};

}  // namespace starmoe
