#pragma once

#include <functional>
#include <memory>

#include "engine/backend/kernels.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// The arguments of AttentionKernels::Attention or, with d_out and d_in, of AttentionBackward.
// With `starts` they are PackedAttention's, and the shape's lengths are the longest.
struct AttentionCall {
  AttentionShape shape;
  Qkv in;
  View out, log_sum_exp;
  View d_out;
  Qkv d_in;
  View starts;

  bool causal() const { return !starts; }
  bool backward() const { return static_cast<bool>(d_out); }
};

// Tiled kernels without tensor cores, for any shape, type and alignment. The call is not empty.
void PlainAttention(Device& device, const AttentionCall& call);

// The same kernels for a packed call with dropout.
void PackedAttention(Device& device, const DropoutMask& dropout, const AttentionCall& call);

// A library's kernel for all bf16 calls of one direction, mask, shape and set of strides. They have
// as many queries as keys, sequences of one length, values as wide as keys, no first keys or sinks,
// and rows aligned to 16 bytes.
using FusedAttention = std::function<void(const AttentionCall&)>;

// Throws an Error that says why if it has no kernel for calls like this one.
using AttentionCompiler = std::function<FusedAttention(const AttentionCall&)>;

// Runs `fused` and the plain kernels on random inputs laid out as the call's are, and throws an
// Error that names the output in which they differ. It overwrites the call's outputs.
void CompareWithPlainAttention(Device& device, const FusedAttention& fused, AttentionCall call);

// Uses the kernels of `compiler`, unless it is null, where it has them and they pass that trial.
std::unique_ptr<AttentionKernels> NewAttentionKernels(Device& device, AttentionCompiler compiler);

}  // namespace starmoe::cuda
