#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Whether the processor multiplies bf16 faster than fp32.
bool HasBf16Products();

// GemmKernels::Gemm for one task of ParallelTasks. oneDNN generates code for each new shape, which
// takes about half a millisecond, so callers keep to a small set of shapes.
void TileProduct(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

}  // namespace starmoe::cpu
