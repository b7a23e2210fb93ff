#pragma once

// Attention for one head of one sequence, on the calling thread.

#include <span>

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// The views are strided, and as wide as a head.
struct QueryHead {
  View q, out;
  float* log_sum_exp;
  View d_out, d_q;  // Only backward has these.
  const float* sink = nullptr;
};

struct KeyHead {
  View k, v;
  View d_k, d_v;  // Only backward has these.
};

struct AttentionMask {
  bool causal;  // The queries are then the last of the keys' positions.
  float scale;
  const int32_t* first_keys = nullptr;  // One for each query, as in AttentionShape.

  // Query i has row `first_row + i` of the mask, and its weight for key j is element j * heads +
  // head.
  DropoutMask dropout;
  int64_t first_row = 0;
  uint32_t head = 0, heads = 0;
};

void AttendHead(const QueryHead& queries, const KeyHead& keys, const AttentionMask& mask);

// The keys' gradients sum over all the query heads that share them.
void AttendHeadsBackward(std::span<const QueryHead> heads, const KeyHead& keys,
                         const AttentionMask& mask);

}  // namespace starmoe::cpu
