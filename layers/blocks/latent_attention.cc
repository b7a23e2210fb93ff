// DeepSeek's attention. Keys and values come from one narrow vector for each token, and all heads
// share the rotary part of the key, which is the last of a head's dimensions.

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "layers/blocks/attention_mixer.h"

namespace starmoe {
namespace {

struct LatentAttentionConfig final : MixerConfig {
  int64_t query_rank = 0, kv_rank = 0, rope_dim = 0, value_dim = 0;

  void Describe(Fields& f) override {
    f.Add("query_rank", query_rank,
          "The width that queries pass through; 0 projects them directly.")
        .Between(0, 1 << 18);
    f.Add("kv_rank", kv_rank,
          "The width that keys and values pass through; 0 for about a quarter of the model's.")
        .Between(0, 1 << 18);
    f.Add("rope_dim", rope_dim, "The rotary dimensions among model.head_dim; 0 for about a third.")
        .AtLeast(0);
    f.Add("value_dim", value_dim,
          "The width of a head's values; 0 for that of its other dimensions.")
        .Between(0, 4096);
  }

  void Settle(const MixerSetup& n, Fields& f) override {
    if (kv_rank == 0) kv_rank = 2 * CeilDiv(n.width, 8);
    if (rope_dim == 0) rope_dim = 2 * CeilDiv(n.heads.head_dim, 6);
    if (value_dim == 0) value_dim = n.heads.head_dim - rope_dim;
    f.Require(rope_dim % 2 == 0 && rope_dim < n.heads.head_dim, "mixers",
              "has a rope_dim of {}, which must be even and below model.head_dim ({})", rope_dim,
              n.heads.head_dim);
    const AttentionOptions& a = n.attention;
    for (const auto& [key, is_set] : {std::pair("kv_heads", n.heads.kv_heads != n.heads.heads),
                                      {"rope_fraction", n.rope.fraction != 1},
                                      {"attention_bias", a.bias != AttentionOptions::Bias::kNone},
                                      {"qk_norm", a.qk_norm != AttentionOptions::QkNorm::kNone},
                                      {"value_norm", a.value_norm},
                                      {"clip_qkv", a.clip_qkv != 0},
                                      {"attention_gate", a.gate}}) {
      f.Require(!is_set, key, "must keep its default with latent_attention");
    }
  }

  std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const override;
};

class LatentAttention final : public AttentionMixer {
 public:
  LatentAttention(const LatentAttentionConfig& c, const MixerSetup& n, const Scope& scope)
      : AttentionMixer(n, n.rope.Frequencies(c.rope_dim), n.heads.head_dim - c.rope_dim) {
    const auto weight = [&](const char* name, int64_t rows, int64_t cols) {
      return scope.Weight(name, {rows, cols}, Normal(n.init_std));
    };
    if (c.query_rank > 0) {
      query_down_ = weight("query_down", c.query_rank, n.width);
      query_norm_ = scope.As(Role::kNorm).Parameter("query_norm", {c.query_rank}, Constant(1));
    }
    query_ = c.query_rank > 0 ? weight("query_up", n.heads.query_width(), c.query_rank)
                              : weight("query", n.heads.query_width(), n.width);
    kv_down_ = weight("kv_down", c.kv_rank + c.rope_dim, n.width);
    kv_norm_ = scope.As(Role::kNorm).Parameter("kv_norm", {c.kv_rank}, Constant(1));
    kv_up_ =
        weight("kv_up", n.heads.heads * (n.heads.head_dim - c.rope_dim + c.value_dim), c.kv_rank);
    DeclareOutput(scope);
  }

 private:
  static constexpr float kEps = 1e-6F;  // The inner norms' own, whatever the model's is.

  int64_t ProjectionWeights() const override {
    return (query_down_ ? query_down_.size() : 0) + query_.size() + kv_down_.size() + kv_up_.size();
  }

  Projection Project(const Tensor& x) const override {
    const HeadLayout& n = setup().heads;
    const int64_t tokens = x.rows(), rank = kv_norm_.size(), turned = kv_down_.rows() - rank,
                  plain = n.head_dim - turned;
    const Tensor q =
        Linear(query_down_ ? RmsNorm(Linear(x, query_down_), query_norm_, kEps) : x, query_);
    const Tensor latent = Linear(x, kv_down_);
    const Tensor by_head =
        Reshape(Linear(RmsNorm(SliceColumns(latent, 0, rank), kv_norm_, kEps), kv_up_),
                {tokens * n.heads, plain + n.value_dim});
    // The copies are in fp32, since that is where the heads' gradients are summed.
    const Tensor shared = Cast(SliceColumns(latent, rank, turned), DType::kF32);
    const Tensor copies =
        Reshape(Concatenate(std::vector(n.heads, shared), 1), {tokens * n.heads, turned});
    const Tensor k = Concatenate({SliceColumns(by_head, 0, plain), Cast(copies, x.dtype())}, 1);
    const Tensor v = SliceColumns(by_head, plain, n.value_dim);
    return {Concatenate(
        {q, Reshape(k, {tokens, n.key_width()}), Reshape(v, {tokens, n.value_width()})}, 1)};
  }

  Tensor query_down_, query_norm_;  // Empty without a query_rank.
  Tensor query_, kv_down_, kv_norm_, kv_up_;
};

std::unique_ptr<Mixer> LatentAttentionConfig::NewMixer(const MixerSetup& setup,
                                                       const Scope& scope) const {
  MixerSetup own = setup;
  own.heads.value_dim = value_dim;
  if (own.attention.scale == 0) own.attention.scale = 1 / std::sqrt(own.heads.head_dim);
  own.attention.scale *= own.rope.scaling.ScoreFactor();
  return std::make_unique<LatentAttention>(*this, own, scope);
}

}  // namespace

std::unique_ptr<MixerConfig> NewLatentAttentionConfig() {
  return std::make_unique<LatentAttentionConfig>();
}

}  // namespace starmoe
