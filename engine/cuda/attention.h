#pragma once

#include <functional>
#include <memory>

#include "engine/backend/kernels.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// The arguments of AttentionKernels::Attention or, with the last two, of AttentionBackward.
struct AttentionCall {
  AttentionShape shape;
  Qkv in;
  View out, log_sum_exp;
  View d_out;
  Qkv d_in;

  bool backward() const { return static_cast<bool>(d_out); }
};

// Tiled kernels without tensor cores, for any shape, type and alignment. The call is not empty.
void PlainAttention(Device& device, const AttentionCall& call);

// The same kernels for PackedAttention and its backward. The lengths in call.shape are the longest.
void PackedAttention(Device& device, View starts, const DropoutMask& dropout,
                     const AttentionCall& call);

// A library's kernel for all bf16 calls of one direction, shape and set of strides. They have as
// many queries as keys, and rows aligned to 16 bytes.
using FusedAttention = std::function<void(const AttentionCall&)>;

// Throws an Error that says why if it has no kernel for calls like this one.
using AttentionCompiler = std::function<FusedAttention(const AttentionCall&)>;

// Runs `fused` and the plain kernels on random inputs laid out as the call's are, and throws an
// Error that names the output in which they differ. It overwrites the call's outputs.
void CompareWithPlainAttention(Device& device, const FusedAttention& fused, AttentionCall call);

// Uses the kernels of `compiler`, unless it is null, where it has them and they pass that trial.
std::unique_ptr<AttentionKernels> NewAttentionKernels(Device& device, AttentionCompiler compiler);

}  // namespace starmoe::cuda
