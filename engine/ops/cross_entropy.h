#pragma once

#include "engine/tensor/tensor.h"

namespace starmoe {

// The fp32 losses[T] of the logits x[T,D] head[V,D]^T against the int32 targets[T]. A target of -1
// has no loss. Unless `cap` is 0, each logit z counts as cap * tanh(z / cap).
//
// While a tape records, this also adds objective_weight * sum(losses) to the objective, in place of
// Minimize. Knowing the weight, it turns each chunk of logits into gradients at once, so the [T,V]
// matrix is neither stored nor computed twice.
Tensor LinearCrossEntropy(const Tensor& x, const Tensor& head, const Tensor& targets,
                          float objective_weight, float cap = 0);

}  // namespace starmoe
