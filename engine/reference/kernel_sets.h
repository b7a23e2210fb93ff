#pragma once

#include <memory>

#include "engine/backend/kernels.h"

namespace starmoe::reference {

std::unique_ptr<GemmKernels> NewGemmKernels();
std::unique_ptr<AttentionKernels> NewAttentionKernels();
std::unique_ptr<RecurrenceKernels> NewRecurrenceKernels();
std::unique_ptr<NormKernels> NewNormKernels();
std::unique_ptr<ElementwiseKernels> NewElementwiseKernels();
std::unique_ptr<EncoderKernels> NewEncoderKernels();
std::unique_ptr<RoutingKernels> NewRoutingKernels();
std::unique_ptr<GateKernels> NewGateKernels();
std::unique_ptr<LossKernels> NewLossKernels();
std::unique_ptr<OptimizerKernels> NewOptimizerKernels();

// These AttentionKernels methods are defined in encoder.cc, beside dropout. The gradient is the
// exact one, which needs no saved results.
void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp);
void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View d_out, const Qkv& d_in);

}  // namespace starmoe::reference
