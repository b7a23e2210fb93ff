#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Whether the processor multiplies bf16 faster than fp32.
bool HasFastBf16();

// Whether a matmul with this b and c goes to PackedMatMul. The rest go to oneDNN, which takes about
// half a millisecond to generate code for each new shape, so callers keep those to a small set.
bool IsWorthPacking(View b, View c);

// Does GemmKernels::Gemm within one job of ParallelJobs.
void TileMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

// c = a b as one call of oneDNN, on all the threads.
void WholeMatMul(View a, View b, Transposed b_form, View c);

}  // namespace starmoe::cpu
