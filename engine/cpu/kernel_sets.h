#pragma once

#include <memory>

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Each vectorised kernel set is compiled once for each instruction set, and these pick the best one
// that this processor has.
std::unique_ptr<AttentionKernels> NewAttentionKernels();
std::unique_ptr<ElementwiseKernels> NewElementwiseKernels();
std::unique_ptr<EncoderKernels> NewEncoderKernels();
std::unique_ptr<LossKernels> NewLossKernels();
std::unique_ptr<NormKernels> NewNormKernels();
std::unique_ptr<OptimizerKernels> NewOptimizerKernels();
std::unique_ptr<RoutingKernels> NewRoutingKernels();

std::unique_ptr<GemmKernels> NewGemmKernels();

// These implement the AttentionKernels methods of the same names.
void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp);
void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View out, View log_sum_exp, View d_out, const Qkv& d_in);

}  // namespace starmoe::cpu

// Defines a factory above, which calls `vectorised` as compiled for the best instruction set.
#define STARMOE_DISPATCH_FACTORY(factory, vectorised)               \
  namespace starmoe::cpu {                                          \
  HWY_EXPORT(vectorised);                                           \
  decltype(factory()) factory() {                                   \
    return decltype(factory())(HWY_DYNAMIC_DISPATCH(vectorised)()); \
  }                                                                 \
  }
