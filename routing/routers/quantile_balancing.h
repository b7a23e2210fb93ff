#pragma once

// Quantile balancing sets a top-k router's bias outright, to the one that would have given each
// expert an even share of the last step's tokens.

#include "engine/tensor/tensor.h"

namespace starmoe {

// Counts by how much each of the biased merits[T,E] beats its token's best unselected one.
Tensor CountMargins(const Tensor& merits, const Tensor& mask);

// The next bias[E], from those counts for each token. offered[E] is 0 for an expert
// that is left out, and else 1.
Tensor BalancedBias(const Tensor& bias, const Tensor& counts_per_token, int64_t top_k,
                    const Tensor& offered);

}  // namespace starmoe
