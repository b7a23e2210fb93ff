#pragma once

// Ops that work on each row by itself.

#include "engine/tensor/tensor.h"

namespace starmoe {

// x[T,D] over its root mean square, times the fp32 weight[D].
Tensor RmsNorm(const Tensor& x, const Tensor& weight, float eps);

struct NormedSum {
  Tensor sum, normed;
};

// A residual connection and the RmsNorm after it, bit for bit as the two ops. b may be empty.
NormedSum AddRmsNorm(const Tensor& a, const Tensor& b, const Tensor& weight, float eps);

// RmsNorm for x's columns [first, first + count), in runs as long as the weight. The others pass
// through. It works in place when given the only handle.
Tensor RmsNormColumns(Tensor x, int64_t first, int64_t count, const Tensor& weight, float eps);

// x[T,D] less its mean, over its deviation, times the fp32 weight[D], plus the fp32 bias[D].
Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, float eps);

// The Glu of each row of gate_up[T,2W], which is gate and then up. Rows past the int32
// used_rows[1], if it is given, are neither read nor written.
Tensor GatedUnit(const Tensor& gate_up, const Glu& glu = {}, const Tensor& used_rows = {});

// x[T,D], of either type, times a number or an fp32 tensor that broadcasts.
Tensor Scaled(const Tensor& x, double factor);
Tensor Scaled(const Tensor& x, const Tensor& factor);

}  // namespace starmoe
