#pragma once

// What follows a matmul in an encoder, each in one pass over memory. The fp32 bias is [D], or [E,D]
// for the groups that a plan's `offsets` give. Rows in no group are neither read nor written.

#include "engine/ops/dropout.h"

namespace starmoe {

// x[T,D] + bias. This and AddBranch work in place when given the only handle.
Tensor AddBias(Tensor x, const Tensor& bias, const Tensor& offsets = {});

// residual + dropout(x + bias), where the bias may be empty.
Tensor AddBranch(const Tensor& residual, Tensor x, const Tensor& bias, const Dropout& dropout);

// gelu(x + bias), with dropout of its input or its output. The bias may be empty.
Tensor Gelu(Tensor x, const Tensor& bias = {}, const Tensor& offsets = {},
            const Dropout& dropout = {}, DropPlace place = DropPlace::kAfter);

}  // namespace starmoe
