// Grouped-query attention, whose queries, keys and values are one projection of the token.

#include <numeric>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "layers/blocks/attention_mixer.h"

namespace starmoe {
namespace {

// What one entry of model.mixers may have unlike the rest of the model.
struct AttentionConfig final : MixerConfig {
  bool global = false;
  int64_t head_dim = 0, kv_heads = 0;
  double rope_theta = 0, turning_share = 1;
  bool values_from_keys = false;

  void Describe(Fields& f) override {
    f.Add("global", global, "See all earlier tokens, whatever model.sliding_window is.");
    f.Add("head_dim", head_dim, "A head's width; 0 for the model's.").Between(0, 4096);
    f.Add("kv_heads", kv_heads, "The number of key and value heads; 0 for the model's.").AtLeast(0);
    f.Add("rope_theta", rope_theta, "The base of the rotary frequencies; 0 for the model's.")
        .AtLeast(0);
    f.Add("turning_share", turning_share,
          "The share of the rotary pairs, from the fastest, that turn at all.")
        .Between(0, 1);
    f.Add("values_from_keys", values_from_keys, "Use the keys' projection for the values too.");
  }

  MixerSetup Own(MixerSetup n) const {
    n.heads = {n.heads.heads, kv_heads > 0 ? kv_heads : n.heads.kv_heads,
               head_dim > 0 ? head_dim : n.heads.head_dim};
    if (global) n.attention.window = 0;
    if (rope_theta > 0) n.rope.theta = rope_theta;
    return n;
  }

  std::vector<double> Frequencies(const MixerSetup& own) const {
    std::vector<double> all = own.rope.Frequencies(own.rope.DimsOf(own.heads.head_dim));
    std::fill(all.begin() + static_cast<int64_t>(turning_share * static_cast<double>(all.size())),
              all.end(), 0);
    return all;
  }

  void Settle(const MixerSetup& model, Fields& f) override {
    const HeadLayout heads = Own(model).heads;
    f.Require(heads.heads % heads.kv_heads == 0, "mixers",
              "has {} kv_heads, which must divide model.heads ({})", heads.kv_heads, heads.heads);
    f.Require(model.rope.DimsOf(heads.head_dim) % 2 == 0,
              head_dim > 0              ? "mixers"
              : model.rope.fraction < 1 ? "rope_fraction"
                                        : "heads",
              "would have {} dimensions of a head turn (model.head_dim), but rotary positions need "
              "an even width",
              model.rope.DimsOf(heads.head_dim));
  }

  std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const override;
};

class SelfAttention final : public AttentionMixer {
 public:
  SelfAttention(const AttentionConfig& config, const MixerSetup& n, const Scope& scope)
      : AttentionMixer(n, config.Frequencies(n), /*first_turned=*/0),
        values_from_keys_(config.values_from_keys) {
    // With a gate, each head's query rows are followed by as many for its gate.
    std::vector<int64_t> parts = {(n.attention.gate ? 2 : 1) * n.heads.query_width(),
                                  n.heads.key_width()};
    if (!values_from_keys_) parts.push_back(n.heads.value_width());
    const std::string name = values_from_keys_ ? "qk" : "qkv";
    const int64_t rows = std::reduce(parts.begin(), parts.end());
    weight_ = scope.Weight(name, {rows, n.width}, Normal(n.init_std), parts);
    if (n.attention.bias != AttentionOptions::Bias::kNone)
      bias_ = scope.Parameter(name + "_bias", {rows}, Constant(0));
    DeclareOutput(scope);
    using QkNorm = AttentionOptions::QkNorm;
    if (n.attention.qk_norm == QkNorm::kNone) return;
    const HeadLayout span =
        n.attention.qk_norm == QkNorm::kHead ? HeadLayout{1, 1, n.heads.head_dim} : n.heads;
    query_norm_ = scope.As(Role::kNorm).Parameter("query_norm", {span.query_width()}, Constant(1));
    key_norm_ = scope.As(Role::kNorm).Parameter("key_norm", {span.key_width()}, Constant(1));
  }

 private:
  int64_t ProjectionWeights() const override { return weight_.size(); }

  Projection Project(const Tensor& x) const override {
    const HeadLayout& heads = setup().heads;
    const int64_t queries = heads.query_width(), keys = heads.key_width();
    Tensor qkv = Linear(x, weight_), gate;
    if (bias_) qkv = AddBias(std::move(qkv), bias_);
    if (setup().attention.gate) {
      const Tensor by_head =
          Reshape(SliceColumns(qkv, 0, 2 * queries), {x.rows() * heads.heads, 2 * heads.head_dim});
      const auto half = [&](int64_t first) {
        return Reshape(SliceColumns(by_head, first, heads.head_dim), {x.rows(), queries});
      };
      gate = half(heads.head_dim);
      qkv = Concatenate({half(0), SliceColumns(qkv, 2 * queries, qkv.cols() - 2 * queries)}, 1);
    }
    if (values_from_keys_) qkv = Concatenate({qkv, SliceColumns(qkv, queries, keys)}, 1);
    return {Normalized(std::move(qkv)), gate};
  }

  Tensor Normalized(Tensor qkv) const {
    const HeadLayout& heads = setup().heads;
    const int64_t queries = heads.query_width(), keys = heads.key_width();
    const auto eps = static_cast<float>(setup().norm_eps);
    if (query_norm_) {
      qkv = RmsNormColumns(std::move(qkv), 0, queries, query_norm_, eps);
      qkv = RmsNormColumns(std::move(qkv), queries, keys, key_norm_, eps);
    }
    if (setup().attention.value_norm) {
      const Tensor ones = Tensor::Full(qkv.device(), {heads.value_dim}, 1);
      qkv = RmsNormColumns(std::move(qkv), queries + keys, heads.value_width(), ones, eps);
    }
    const double clip = setup().attention.clip_qkv;
    if (clip == 0) return qkv;
    return Cast(Minimum(Maximum(Cast(qkv, DType::kF32), -clip), clip), qkv.dtype());
  }

  bool values_from_keys_;
  Tensor weight_;
  Tensor bias_, query_norm_, key_norm_;  // Each may be empty.
};

std::unique_ptr<Mixer> AttentionConfig::NewMixer(const MixerSetup& setup,
                                                 const Scope& scope) const {
  return std::make_unique<SelfAttention>(*this, Own(setup), scope);
}

}  // namespace

std::unique_ptr<MixerConfig> NewAttentionConfig() { return std::make_unique<AttentionConfig>(); }

}  // namespace starmoe
