#pragma once

#include <memory>
#include <vector>

#include "engine/backend/kernels.h"
#include "engine/cuda/device.h"
#include "engine/cuda/grouped.h"

namespace starmoe::cuda {

// Each kernel set keeps a reference to the device. The attention set is in attention.h.
std::unique_ptr<RecurrenceKernels> NewRecurrenceKernels(Device& device);
std::unique_ptr<NormKernels> NewNormKernels(Device& device);
std::unique_ptr<ElementwiseKernels> NewElementwiseKernels(Device& device);
std::unique_ptr<EncoderKernels> NewEncoderKernels(Device& device);
std::unique_ptr<RoutingKernels> NewRoutingKernels(Device& device);
std::unique_ptr<GateKernels> NewGateKernels(Device& device);
std::unique_ptr<LossKernels> NewLossKernels(Device& device);
std::unique_ptr<OptimizerKernels> NewOptimizerKernels(Device& device);

// Experts go to the fastest of the `grouped` kernels that pass their trial, and else one by one to
// cuBLASLt.
std::unique_ptr<GemmKernels> NewGemmKernels(Device& device,
                                            std::vector<NamedGroupedKernel> grouped = {});

// These kernels serve a set that another file defines.

// y may be strided, and fp32 or bf16.
void Fill(Device& device, View y, float value);

void Rope(Device& device, View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form);

// A slow GemmKernels::Gemm, for when cuBLASLt has no algorithm.
void PlainGemm(Device& device, View a, Transposed a_form, View b, Transposed b_form, View c,
               Write write);

}  // namespace starmoe::cuda
