#pragma once

#include "engine/backend/kernels.h"
#include "engine/cpu/processor.h"

namespace starmoe::cpu {

// Rows are multiplied in strips of this many.
inline constexpr int64_t kStripRows = 6;

// Does GemmKernels::Gemm on the calling thread, for views that are not empty. The inputs are bf16
// for kBf16Dot and otherwise fp32. A row of c depends on no other row of a, to the bit.
void PackedMatMul(Instruction instruction, View a, Transposed a_form, View b, Transposed b_form,
                  View c, Write write);

}  // namespace starmoe::cpu
