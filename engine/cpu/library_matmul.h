#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Does GemmKernels::Gemm by oneDNN within one job of ParallelJobs, for views that are not empty.
// bf16 needs AMX. oneDNN takes about half a millisecond to generate code for each new shape, so
// callers keep those to a small set.
void LibraryMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

// c = a b as one call of oneDNN, on all the threads.
void WholeMatMul(View a, View b, Transposed b_form, View c);

}  // namespace starmoe::cpu
