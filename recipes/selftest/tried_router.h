#pragma once

// What the checks of a router's contract share.

#include "engine/selftest/selftest.h"
#include "layers/models/model_config.h"
#include "routing/core/trials.h"

namespace starmoe {

using NamedValues = std::map<std::string, std::vector<float>>;

// The routers of two layers alone, with random weights, in training. Both get the same tokens, and
// the second what the first carries.
class TriedRouter {
 public:
  static constexpr int64_t kSequences = 2, kLength = 8;
  using Routings = std::vector<Routing>;

  TriedRouter(const ModelConfig& model, Device& device, uint64_t seed = 0);

  // This rank's share of a batch.
  Tokens Batch(uint64_t seed, int64_t padding = 0) const;

  // Begin starts a step of one micro-batch. Routing it again is what recompute does.
  Routings Begin(int64_t step, const Tokens& tokens);
  Routings Again(const Tokens& tokens);

  // [1,n]: every loss of each layer, with random experts and slopes.
  Tensor Losses(const Routings& routings) const;

  // The scores, selections and weights, with a row for each token, and the losses.
  NamedValues Outputs(const Routings& routings) const;
  NamedValues Tensors() const;

  // Takes whole steps, with no optimizer. Returns the last one's outputs, and the tensors after it.
  NamedValues Train(int64_t first, int64_t last, int64_t padding = 0);

  Parameters parameters;
  std::vector<std::unique_ptr<Router>> layers;

 private:
  std::unique_ptr<RouteStep> step_;
  std::unique_ptr<RouteDriver> driver_;
};

// The distance between two vectors, over `share` of the longer one's length plus `slack`.
double ScaledError(std::span<const float> a, std::span<const float> b, double share,
                   double slack = 0);

// These two checks are in router_gradients.cc.
CaseResult CheckFiniteDifferences(const ModelConfig& model, Device& device);
CaseResult CheckLearning(const ModelConfig& model, Device& device);

}  // namespace starmoe
