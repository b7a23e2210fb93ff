#pragma once

#include "engine/ops/dropout.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// How a packed projection is laid out: each row has the query heads, then the key heads, then the
// value heads.
struct HeadLayout {
  int64_t heads, kv_heads, head_dim;
  int64_t value_dim = head_dim;

  int64_t query_width() const { return heads * head_dim; }
  int64_t key_width() const { return kv_heads * head_dim; }
  int64_t value_width() const { return kv_heads * value_dim; }
  int64_t output_width() const { return heads * value_dim; }
  int64_t packed_width() const { return query_width() + key_width() + value_width(); }
};

// How attention departs from the plain causal kind. See AttentionShape.
struct AttentionTerms {
  double scale = 0;   // 0 stands for 1 / sqrt(head_dim).
  Tensor first_keys;  // int32, one for each row; may be empty.
  Tensor sinks;       // fp32 [heads]; may be empty.
  bool is_one_off = false;
};

// fp32 [positions, R]: the cosines and then the sines of position * frequency, of which there are
// R / 2. All are multiplied by `magnitude`.
Tensor RopeTable(Device& device, int64_t positions, std::span<const double> frequencies,
                 double magnitude = 1);

// Rotates the queries and keys of qkv, whose sequences are as long as the table. Works in place
// when given the only handle.
Tensor Rope(Tensor qkv, const Tensor& table, const HeadLayout& layout, RotaryPairs pairs = {});

// Causal attention within each of the sequences in qkv[sequences * S, packed_width].
Tensor CausalAttention(const Tensor& qkv, int64_t sequences, const HeadLayout& layout,
                       const AttentionTerms& terms = {});

// Causal attention for one sequence that continues at `position`. Each row of the cache has a
// position's keys and then its values, and it receives the new ones. No gradient.
Tensor CachedAttention(const Tensor& qkv, const Tensor& cache, int64_t position,
                       const HeadLayout& layout, const AttentionTerms& terms = {});

// Attention in both directions within each of the packed `sequences`, with dropout of its weights.
// There are as many key heads as query heads.
Tensor PackedAttention(const Tensor& qkv, const Sequences& sequences, const HeadLayout& layout,
                       const Dropout& dropout);

}  // namespace starmoe
