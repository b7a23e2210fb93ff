#pragma once

#include <map>

#include "engine/config/fields.h"
#include "engine/ops/attention.h"
#include "engine/params/parameters.h"

namespace starmoe {

// The keys and values of one sequence that is being continued.
struct KvCache {
  int64_t capacity;
  int64_t length = 0;
  std::map<int64_t, Tensor> layers;
};

// What some families add to Llama's attention, in the order in which it applies.
struct AttentionOptions {
  enum class Bias { kNone, kQkv, kAll };
  enum class QkNorm { kNone, kProjection, kHead };

  Bias bias = Bias::kNone;
  QkNorm qk_norm = QkNorm::kNone;
  double clip_qkv = 0;

  void Describe(Fields& f);
};

// Causal, grouped-query attention with rotary positions.
class SelfAttention {
 public:
  SelfAttention(int64_t layer, int64_t width, const HeadLayout& layout,
                const AttentionOptions& options, double norm_eps, double init_std,
                const Scope& scope);

  // x[T,D] holds whole sequences as long as `rope`, which has their positions. With a cache it is
  // the continuation of one.
  Tensor Forward(const Tensor& x, const Tensor& rope, KvCache* cache) const;

 private:
  Tensor Project(const Tensor& x) const;
  Tensor Attend(const Tensor& qkv, int64_t sequences, KvCache* cache) const;

  int64_t layer_;
  HeadLayout layout_;
  float norm_eps_;
  double clip_;
  Tensor qkv_, out_;
  Tensor qkv_bias_, out_bias_, query_norm_, key_norm_;  // Each may be empty.
};

}  // namespace starmoe
