#pragma once

#include <functional>
#include <span>
#include <vector>

#include "recipes/tasks/examples.h"
#include "routing/core/adaptation.h"

namespace starmoe {

// fp32 [B,1]: the cross-entropy of logits[B, labels] against targets that give up the share
// `smoothing` to all labels evenly; or, with one output, the squared error.
Tensor ExampleLosses(const Tensor& logits, std::span<const double> targets, double smoothing);

struct PredictOptions {
  int64_t batch_size = 32;     // Over all ranks, so that their number does not change adaptation.
  Adaptation adaptation = {};  // Leaves the routers adapted.
  std::function<void(double)> progress;  // Gets the share that is done. May be empty.
};

// In the order of the examples.
struct Predictions {
  std::vector<double> values;  // Like targets.
  std::vector<double> losses;  // Empty without targets.
  double experts_per_token;
};

// Every rank takes part, and gets the result.
Predictions Predict(const Classifier& model, const Examples& examples,
                    const PredictOptions& options);

}  // namespace starmoe
