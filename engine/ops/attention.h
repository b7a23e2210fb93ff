#pragma once

#include "engine/ops/dropout.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// How a packed projection is laid out: each row has the query heads, then the key heads, then the
// value heads.
struct HeadLayout {
  int64_t heads, kv_heads, head_dim;

  int64_t query_width() const { return heads * head_dim; }
  int64_t key_width() const { return kv_heads * head_dim; }
  int64_t packed_width() const { return query_width() + 2 * key_width(); }
};

// fp32 [positions, head_dim]: the cosines and then the sines of position * frequency, of which
// there are head_dim / 2.
Tensor RopeTable(Device& device, int64_t positions, std::span<const double> frequencies);

// Rotates the queries and keys of qkv, whose sequences are as long as the table. Works in place
// when given the only handle.
Tensor Rope(Tensor qkv, const Tensor& table, const HeadLayout& layout);

// Causal attention within each of the sequences in qkv[sequences * S, packed_width]. See
// AttentionShape for `is_one_off`.
Tensor CausalAttention(const Tensor& qkv, int64_t sequences, const HeadLayout& layout,
                       bool is_one_off = false);

// Causal attention for one sequence that continues at `position`. cache[capacity, 2 * key_width]
// has the keys and values so far, and receives the new ones. No gradient.
Tensor CachedAttention(const Tensor& qkv, const Tensor& cache, int64_t position,
                       const HeadLayout& layout);

// Attention in both directions within each of the packed `sequences`, with dropout of its weights.
// There are as many key heads as query heads.
Tensor PackedAttention(const Tensor& qkv, const Sequences& sequences, const HeadLayout& layout,
                       const Dropout& dropout);

}  // namespace starmoe
