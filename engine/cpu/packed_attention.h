#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// As in AttentionKernels.
void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp);
void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View out, View log_sum_exp, View d_out, const Qkv& d_in);

}  // namespace starmoe::cpu
