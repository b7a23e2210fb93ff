#pragma once

// These try what a router says of itself, on the router alone and outside training.

#include "routing/core/router.h"

namespace starmoe {

// Seeded normal inputs, which are as large as a norm's output, for sequences of one length.
struct TrialBatch {
  TrialBatch(const RouterSetup& setup, int64_t sequences, int64_t length, uint64_t seed = 0);

  // Each sequence is padded by so many rows.
  Tokens On(Device& device, int64_t padding = 0) const;

  int64_t length;
  std::vector<int32_t> ids;  // [T]
  std::vector<float> x;      // [T,D]
};

// Gives every trained tensor random values, so that no part of a router is idle for starting at 0.
void ScatterWeights(const Parameters& parameters, uint64_t seed);

// Routes the tokens in evaluation, as a model's first layer would.
Routing RouteAlone(Router& router, const Tokens& tokens);

// Whether a token's experts or weights change with later tokens, or with other sequences, in any of
// these successive layers.
bool LooksAhead(std::span<const std::unique_ptr<Router>> layers, Device& device);

// Counts the tokens to which two routings give other experts or weights.
int64_t TokensRoutedOtherwise(const Routing& routing, const Routing& expected);

// Whether two tensors differ by no more than rounding, and whether that holds of a router's
// LinearGate and `gate`.
bool AreClose(const Tensor& actual, const Tensor& expected);
bool HasGate(const Router& router, const Tensor& gate);

}  // namespace starmoe
