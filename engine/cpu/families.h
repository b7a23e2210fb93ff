#pragma once

#include <memory>

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Each vectorised family is compiled once for each instruction set, and these pick the best one
// that this processor has.
std::unique_ptr<AttentionKernels> NewAttentionKernels();
std::unique_ptr<ElementwiseKernels> NewElementwiseKernels();
std::unique_ptr<EncoderKernels> NewEncoderKernels();
std::unique_ptr<LossKernels> NewLossKernels();
std::unique_ptr<NormKernels> NewNormKernels();
std::unique_ptr<OptimizerKernels> NewOptimizerKernels();
std::unique_ptr<RoutingKernels> NewRoutingKernels();

std::unique_ptr<GemmKernels> NewGemmKernels();

}  // namespace starmoe::cpu
