#pragma once

// The reference for the kernels that BERT and ViT add to those of a decoder.

#include <memory>

#include "engine/backend/kernels.h"

namespace starmoe::reference {

std::unique_ptr<EncoderKernels> NewEncoderKernels();

// As in NormKernels.
void LayerNorm(View x, View weight, View bias, float eps, View y, View moments);
void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                       View d_weight, View d_bias);

// As in AttentionKernels. The gradient is the exact one, which needs no saved results.
void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp);
void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View d_out, const Qkv& d_in);

}  // namespace starmoe::reference
