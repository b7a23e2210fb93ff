#include "layers/blocks/self_attention.h"

#include <utility>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"

namespace starmoe {

void AttentionOptions::Describe(Fields& f) {
  f.Choice("attention_bias", bias, {"none", "qkv", "all"},
           "Which projections have a bias; all adds the output's.");
  f.Choice("qk_norm", qk_norm, {"none", "projection", "head"},
           "RMSNorm of queries and keys: over all heads (OLMoE), or over each (Qwen3).");
  f.Add("clip_qkv", clip_qkv, "Bounds queries, keys and values, after that norm; 0 for no bound.")
      .AtLeast(0);
}

SelfAttention::SelfAttention(int64_t layer, int64_t width, const HeadLayout& layout,
                             const AttentionOptions& options, double norm_eps, double init_std,
                             const Scope& scope)
    : layer_(layer),
      layout_(layout),
      norm_eps_(static_cast<float>(norm_eps)),
      clip_(options.clip_qkv),
      qkv_(scope.Weight("qkv", {layout.packed_width(), width}, Normal(init_std))),
      out_(scope.Weight("out", {width, layout.query_width()}, Normal(init_std))) {
  using Bias = AttentionOptions::Bias;
  using QkNorm = AttentionOptions::QkNorm;
  if (options.bias != Bias::kNone) {
    qkv_bias_ = scope.Parameter("qkv_bias", {layout.packed_width()}, Constant(0));
  }
  if (options.bias == Bias::kAll) out_bias_ = scope.Parameter("out_bias", {width}, Constant(0));
  if (options.qk_norm == QkNorm::kNone) return;
  const HeadLayout span =
      options.qk_norm == QkNorm::kHead ? HeadLayout{1, 1, layout.head_dim} : layout;
  query_norm_ = scope.Parameter("query_norm", {span.query_width()}, Constant(1));
  key_norm_ = scope.Parameter("key_norm", {span.key_width()}, Constant(1));
}

Tensor SelfAttention::Forward(const Tensor& x, const Tensor& rope, KvCache* cache) const {
  Tensor y = Linear(Attend(Rope(Project(x), rope, layout_), x.rows() / rope.rows(), cache), out_);
  return out_bias_ ? AddBias(std::move(y), out_bias_) : y;
}

Tensor SelfAttention::Project(const Tensor& x) const {
  Tensor qkv = Linear(x, qkv_);
  if (qkv_bias_) qkv = AddBias(std::move(qkv), qkv_bias_);
  if (query_norm_) {
    const int64_t queries = layout_.query_width();
    qkv = RmsNormColumns(std::move(qkv), 0, queries, query_norm_, norm_eps_);
    qkv = RmsNormColumns(std::move(qkv), queries, layout_.key_width(), key_norm_, norm_eps_);
  }
  if (clip_ == 0) return qkv;
  return Cast(Minimum(Maximum(Cast(qkv, DType::kF32), -clip_), clip_), x.dtype());
}

Tensor SelfAttention::Attend(const Tensor& qkv, int64_t sequences, KvCache* cache) const {
  if (cache == nullptr) return CausalAttention(qkv, sequences, layout_);
  Tensor& seen = cache->layers[layer_];
  if (!seen)
    seen = Tensor::Empty(qkv.device(), {cache->capacity, 2 * layout_.key_width()}, qkv.dtype());
  return CachedAttention(qkv, seen, cache->length, layout_);
}

}  // namespace starmoe
