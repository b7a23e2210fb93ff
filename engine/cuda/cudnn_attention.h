#pragma once

#include "engine/cuda/attention.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// The compiler must outlive its kernels.
AttentionCompiler NewCudnnCompiler(Device& device);

// The compiler's first step, and the only one that needs no GPU. Throws an Error that says why if
// cuDNN refuses such calls at that compute capability (90 for 9.0).
void ValidateForCudnn(const AttentionCall& call, int compute_capability);

}  // namespace starmoe::cuda
