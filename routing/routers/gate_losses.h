#pragma once

// Unweighted losses on the rows of a linear gate[E,D], which read no tokens.

#include "routing/core/router.h"

namespace starmoe {

// The mean squared entry of G G^T - I, where G is the gate with unit rows.
Tensor OrthogonalityLoss(const Tensor& gate);

// The expert-router coupling loss (arXiv 2512.23447). Each row of the gate, blurred by the
// uniform[E,D] draws, stands for its expert's tokens. That expert should answer it more strongly,
// by a factor 1 / alpha, than other experts do, and than it answers other rows.
Tensor ErcLoss(const Tensor& gate, const LayerExperts& experts, const Tensor& uniform,
               double alpha);

}  // namespace starmoe
