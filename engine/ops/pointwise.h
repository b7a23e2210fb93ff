#pragma once

// Fused ops that work on each row by itself.

#include "engine/tensor/tensor.h"

namespace starmoe {

// x[T,D] over its root mean square, times the fp32 weight[D].
Tensor RmsNorm(const Tensor& x, const Tensor& weight, float eps);

// silu(gate) * up, where each row of gate_up[T,2W] is gate and then up.
Tensor SwiGlu(const Tensor& gate_up);

}  // namespace starmoe
