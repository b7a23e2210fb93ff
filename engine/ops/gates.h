#pragma once

// Fused ops for the routers.

#include "engine/backend/kernels.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// A top-k selection, and all that follows from the same softmax. See the kernel SelectTopK.
struct SoftmaxGates {
  // This records nothing, as selecting is done off the tape.
  static SoftmaxGates Select(const Tensor& scores, const TopKRule& rule);

  // The gates of the same mask, with gradients that flow to the scores. They are computed again
  // unless those are the very ones that were selected from.
  SoftmaxGates OnTape(const Tensor& new_scores) const;

  // Whether these gates were made from this very tensor, with its gradient, and gave this very
  // mask.
  bool AreOf(const Tensor& some_scores, const Tensor& some_mask) const;

  TopKRule rule{};
  Tensor scores, mask, weights;  // [T,E]
  Tensor probability_sums;       // [1,E], times the rule's sum_scale.
  Tensor counts;                 // [1,E]
};

// [E, bins]: for each column of positions[T,E], how many lie above each of 0.5, 1.5 and so on. One
// within 0.5 of such a level counts in part, so the counts are continuous. No gradient.
Tensor CountAbove(const Tensor& positions, int64_t bins);

// Y^T x with Y = x basis^T, for x[T,D] in fp32 or bf16. No gradient.
Tensor HebbianSums(const Tensor& x, const Tensor& basis);

// The basis after one step of Sanger's rule. No gradient.
Tensor HebbianUpdate(const HebbianStep& step, const Tensor& sums, const Tensor& basis);

}  // namespace starmoe
