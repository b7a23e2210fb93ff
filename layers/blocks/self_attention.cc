// Causal, grouped-query attention with rotary positions.

#include "engine/ops/epilogue.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "layers/blocks/mixer.h"

namespace starmoe {
namespace {

class SelfAttention final : public Mixer {
 public:
  SelfAttention(const MixerSetup& n, const Scope& scope)
      : setup_(n),
        qkv_(scope.Weight("qkv", {n.heads.packed_width(), n.width}, Normal(n.init_std),
                          {n.heads.query_width(), n.heads.key_width(), n.heads.key_width()})),
        out_(scope.Weight("out", {n.width, n.heads.query_width()}, Normal(n.output_init_std))) {
    using Bias = AttentionOptions::Bias;
    using QkNorm = AttentionOptions::QkNorm;
    const auto [bias, qk_norm, clip] = n.attention;
    if (bias != Bias::kNone) {
      qkv_bias_ = scope.Parameter("qkv_bias", {n.heads.packed_width()}, Constant(0));
    }
    if (bias == Bias::kAll) out_bias_ = scope.Parameter("out_bias", {n.width}, Constant(0));
    if (qk_norm == QkNorm::kNone) return;
    const HeadLayout span = qk_norm == QkNorm::kHead ? HeadLayout{1, 1, n.heads.head_dim} : n.heads;
    query_norm_ = scope.As(Role::kNorm).Parameter("query_norm", {span.query_width()}, Constant(1));
    key_norm_ = scope.As(Role::kNorm).Parameter("key_norm", {span.key_width()}, Constant(1));
  }

  Tensor Forward(const Tensor& x, const Sequences& sequences) const override {
    return Output(Attend(Project(x), sequences, /*is_one_off=*/false));
  }

  Tensor ForwardShared(const Tensor& x, const SharedPrefixes& prefixes) const override {
    return Output(
        prefixes.Fold(Attend(prefixes.Unfold(Project(x)), prefixes.whole(), /*is_one_off=*/true)));
  }

  Cache NewCache(int64_t max_length) const override {
    const Tensor keys_and_values =
        Tensor::Empty(qkv_.device(), {max_length, 2 * setup_.heads.key_width()}, qkv_.dtype());
    return [this, keys_and_values, length = int64_t{0}](const Tensor& x) mutable {
      const int64_t first = std::exchange(length, length + x.rows());
      const Tensor qkv = Rope(Project(x), setup_.rope->Get(first, x.rows()), setup_.heads);
      return Output(CachedAttention(qkv, keys_and_values, first, setup_.heads));
    };
  }

  // Attention itself is two matmuls, each against half of the positions.
  int64_t FlopsPerToken(int64_t seq_len) const override {
    return 6 * (qkv_.size() + out_.size() + setup_.heads.query_width() * seq_len);
  }

 private:
  Tensor Project(const Tensor& x) const {
    Tensor qkv = Linear(x, qkv_);
    if (qkv_bias_) qkv = AddBias(std::move(qkv), qkv_bias_);
    if (query_norm_) {
      const int64_t queries = setup_.heads.query_width();
      const auto eps = static_cast<float>(setup_.norm_eps);
      qkv = RmsNormColumns(std::move(qkv), 0, queries, query_norm_, eps);
      qkv = RmsNormColumns(std::move(qkv), queries, setup_.heads.key_width(), key_norm_, eps);
    }
    const double clip = setup_.attention.clip_qkv;
    if (clip == 0) return qkv;
    return Cast(Minimum(Maximum(Cast(qkv, DType::kF32), -clip), clip), x.dtype());
  }

  Tensor Attend(Tensor qkv, const Sequences& sequences, bool is_one_off) const {
    const Tensor rope = setup_.rope->Get(0, sequences.rows_each());
    return CausalAttention(Rope(std::move(qkv), rope, setup_.heads), sequences.count(),
                           setup_.heads, is_one_off);
  }

  Tensor Output(const Tensor& attended) const {
    Tensor y = Linear(attended, out_);
    return out_bias_ ? AddBias(std::move(y), out_bias_) : y;
  }

  MixerSetup setup_;
  Tensor qkv_, out_;
  Tensor qkv_bias_, out_bias_, query_norm_, key_norm_;  // Each may be empty.
};

struct AttentionConfig final : MixerConfig {
  std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const override {
    return std::make_unique<SelfAttention>(setup, scope);
  }
};

}  // namespace

std::unique_ptr<MixerConfig> NewAttentionConfig() { return std::make_unique<AttentionConfig>(); }

void AttentionOptions::Describe(Fields& f) {
  f.Choice("attention_bias", bias, {"none", "qkv", "all"},
           "Which of attention's projections have a bias; all adds the output's.")
      .Affects(Impact::kShapes);
  f.Choice("qk_norm", qk_norm, {"none", "projection", "head"},
           "RMSNorm of queries and keys: over all heads (OLMoE), or over each (Qwen3).")
      .Affects(Impact::kShapes);
  f.Add("clip_qkv", clip_qkv, "A bound on queries, keys and values after that norm; 0 for none.")
      .AtLeast(0);
}

}  // namespace starmoe
