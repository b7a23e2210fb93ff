#include "layers/blocks/attention_mixer.h"

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"

namespace starmoe {

void AttentionOptions::Describe(Fields& f) {
  f.Choice("attention_bias", bias, {"none", "qkv", "all"},
           "Which of attention's projections have a bias; all adds the output's.")
      .Affects(Impact::kShapes);
  f.Choice("qk_norm", qk_norm, {"none", "projection", "head"},
           "RMSNorm of queries and keys: over all heads (OLMoE), or over each (Qwen3).")
      .Affects(Impact::kShapes);
  f.Add("value_norm", value_norm, "RMSNorm of each head's values, without a weight.");
  f.Add("clip_qkv", clip_qkv, "A bound on queries, keys and values after those norms; 0 for none.")
      .AtLeast(0);
  f.Add("attention_scale", scale,
        "The factor on attention's scores; 0 for one over the root of a head's width.")
      .AtLeast(0);
  f.Add("sliding_window", window,
        "The most tokens that attention sees, the token itself included; 0 for all.")
      .AtLeast(0)
      .Affects(Impact::kResult);
  f.Add("attention_sinks", sinks,
        "Give each head a learned score that competes with the keys' and has no value.")
      .Affects(Impact::kShapes);
  f.Add("attention_gate", gate,
        "Multiply attention's output by a sigmoid of the token, as Qwen3.5 does.")
      .Affects(Impact::kShapes);
}

void AttentionMixer::DeclareOutput(const Scope& scope) {
  const MixerSetup& n = setup_;
  out_ = scope.Weight("out", {n.width, n.heads.output_width()}, Normal(n.output_init_std));
  if (n.attention.bias == AttentionOptions::Bias::kAll)
    out_bias_ = scope.Parameter("out_bias", {n.width}, Constant(0));
  if (n.attention.sinks) sinks_ = scope.Parameter("sinks", {n.heads.heads}, Constant(0));
}

Tensor AttentionMixer::Forward(const Tensor& x, const Sequences& sequences) const {
  auto [qkv, gate] = Project(x);
  return Output(Attend(std::move(qkv), sequences, /*is_one_off=*/false), gate);
}

Tensor AttentionMixer::ForwardShared(const Tensor& x, const SharedPrefixes& prefixes) const {
  const auto [qkv, gate] = Project(x);
  return Output(prefixes.Fold(Attend(prefixes.Unfold(qkv), prefixes.whole(), /*is_one_off=*/true)),
                gate);
}

Mixer::Cache AttentionMixer::NewCache(int64_t max_length) const {
  const HeadLayout& heads = setup_.heads;
  const Tensor keys_and_values = Tensor::Empty(
      out_.device(), {max_length, heads.key_width() + heads.value_width()}, out_.dtype());
  return [this, keys_and_values, length = int64_t{0}](const Tensor& x) mutable {
    const int64_t first = std::exchange(length, length + x.rows()),
                  window = setup_.attention.window;
    AttentionTerms terms{.scale = setup_.attention.scale, .sinks = sinks_};
    if (window > 0 && length > window) {
      std::vector<int32_t> first_keys;
      for (int64_t own = first; own < length; ++own)
        first_keys.push_back(static_cast<int32_t>(std::max<int64_t>(0, own + 1 - window)));
      terms.first_keys = Tensor::FromInts(x.device(), first_keys);
    }
    auto [qkv, gate] = Project(x);
    return Output(CachedAttention(Rotate(std::move(qkv), first, x.rows()), keys_and_values, first,
                                  setup_.heads, terms),
                  gate);
  };
}

// Attention itself is two matmuls, each against half of the positions, or against its window.
int64_t AttentionMixer::FlopsPerToken(int64_t seq_len) const {
  const int64_t window = setup_.attention.window;
  const int64_t twice_seen =
      window > 0 && window < seq_len ? 2 * window - window * window / seq_len : seq_len;
  return 6 * (ProjectionWeights() + out_.size()) +
         3 * (setup_.heads.query_width() + setup_.heads.output_width()) * twice_seen;
}

Tensor AttentionMixer::Rotate(Tensor qkv, int64_t first, int64_t count) const {
  if (frequencies_.empty()) return qkv;
  return Rope(std::move(qkv), setup_.rope_tables->Rows(frequencies_, first, count), setup_.heads,
              {first_turned_, setup_.rope.adjacent});
}

// Rotary positions are relative, so a document need not start them again.
Tensor AttentionMixer::Attend(Tensor qkv, const Sequences& sequences, bool is_one_off) const {
  return CausalAttention(
      Rotate(std::move(qkv), 0, sequences.rows_each()), sequences.count(), setup_.heads,
      {setup_.attention.scale, sequences.FirstKeys(setup_.attention.window), sinks_, is_one_off});
}

Tensor AttentionMixer::Output(const Tensor& attended, const Tensor& gate) const {
  Tensor y =
      Linear(gate ? GatedUnit(Concatenate({gate, attended}, 1), Glu::Sigmoid()) : attended, out_);
  return out_bias_ ? AddBias(std::move(y), out_bias_) : y;
}

}  // namespace starmoe
