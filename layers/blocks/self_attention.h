#pragma once

#include <map>

#include "engine/ops/attention.h"
#include "engine/params/parameters.h"

namespace starmoe {

// The keys and values of one sequence that is being continued.
struct KvCache {
  int64_t capacity;
  int64_t length = 0;
  std::map<int64_t, Tensor> layers;
};

// Causal, grouped-query attention with rotary positions.
class SelfAttention {
 public:
  SelfAttention(int64_t layer, int64_t width, const HeadLayout& layout, double init_std,
                const Scope& scope);

  // x[T,D] holds whole sequences as long as `rope`, which has their positions. With a cache it is
  // the continuation of one.
  Tensor Forward(const Tensor& x, const Tensor& rope, KvCache* cache) const;

 private:
  int64_t layer_;
  HeadLayout layout_;
  Tensor qkv_, out_;
};

}  // namespace starmoe
