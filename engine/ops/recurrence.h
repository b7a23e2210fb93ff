#pragma once

// The ops of mixers that carry a state along a sequence. All are fp32, and `positions` is as in
// Sequences::PositionsInDocuments.

#include "engine/tensor/tensor.h"

namespace starmoe {

// Filters each column of x[T,C] by its row of weight[C,W], whose last entry is for the row itself.
Tensor CausalConvolution(const Tensor& x, const Tensor& weight, const Tensor& positions);

// How a row of the delta rule's input is laid out: the queries, the keys, and then the values.
struct DeltaHeads {
  int64_t key_heads, value_heads, key_dim, value_dim;

  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return value_heads * value_dim; }
  int64_t packed_width() const { return 2 * key_width() + value_width(); }
};

// Gives [T, value_width] by DeltaRuleShape's rule, for `sequences` of one length. rate and
// log_decay are [T, value_heads]. If `state` is given, which is
// [sequences * value_heads * key_dim, value_dim], they continue from it and there is no gradient.
Tensor DeltaRule(const Tensor& qkv, const Tensor& rate, const Tensor& log_decay,
                 const DeltaHeads& heads, int64_t sequences, const Tensor& positions,
                 const Tensor& state = {});

}  // namespace starmoe
