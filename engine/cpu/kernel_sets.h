#pragma once

#include <memory>

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Each vectorised kernel set is compiled once for each instruction set, and these pick the best one
// that this processor has.
std::unique_ptr<AttentionKernels> NewAttentionKernels();
std::unique_ptr<ElementwiseKernels> NewElementwiseKernels();
std::unique_ptr<EncoderKernels> NewEncoderKernels();
std::unique_ptr<GateKernels> NewGateKernels();
std::unique_ptr<LossKernels> NewLossKernels();
std::unique_ptr<RecurrenceKernels> NewRecurrenceKernels();
std::unique_ptr<NormKernels> NewNormKernels();
std::unique_ptr<OptimizerKernels> NewOptimizerKernels();
std::unique_ptr<RoutingKernels> NewRoutingKernels();

std::unique_ptr<GemmKernels> NewGemmKernels(Products products);

}  // namespace starmoe::cpu

// Defines a factory above, which calls `vectorised` as compiled for the best instruction set.
#define STARMOE_DISPATCH_FACTORY(factory, vectorised)               \
  namespace starmoe::cpu {                                          \
  HWY_EXPORT(vectorised);                                           \
  decltype(factory()) factory() {                                   \
    return decltype(factory())(HWY_DYNAMIC_DISPATCH(vectorised)()); \
  }                                                                 \
  }
