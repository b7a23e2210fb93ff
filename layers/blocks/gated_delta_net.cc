// Gated DeltaNet (arXiv 2412.06464), as Qwen3.5 has it. Each head keeps a matrix that maps keys to
// values, so its cost and its cache do not grow with the sequence.

#include <numeric>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/recurrence.h"
#include "layers/blocks/mixer.h"

namespace starmoe {
namespace {

// Draws uniformly between the logarithms of the two ends.
Initializer LogUniform(double least, double most) {
  return [=](const Random& random, const Shape&, std::span<float> values) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] =
          static_cast<float>(std::lerp(std::log(least), std::log(most), double{random.Uniform(i)}));
    }
  };
}

class GatedDeltaNet final : public Mixer {
 public:
  GatedDeltaNet(const DeltaHeads& heads, int64_t taps, const MixerSetup& n, const Scope& scope)
      : heads_(heads),
        eps_(static_cast<float>(n.norm_eps)),
        qkv_(scope.Weight("qkv", {heads.packed_width(), n.width}, Normal(n.init_std))),
        gate_(scope.Weight("gate", {heads.value_width(), n.width}, Normal(n.init_std))),
        rate_decay_(scope.Weight("rate_decay", {2 * heads.value_heads, n.width}, Normal(n.init_std),
                                 {heads.value_heads, heads.value_heads})),
        convolution_(scope.Parameter("convolution", {heads.packed_width(), taps},
                                     Normal(1 / std::sqrt(3 * taps)))),
        // With these two, the heads start with memories of one to a thousand tokens.
        decay_log_scale_(
            scope.Parameter("decay_log_scale", {heads.value_heads}, LogUniform(1, 16))),
        decay_bias_(scope.Parameter("decay_bias", {heads.value_heads}, LogUniform(1e-3, 0.1))),
        norm_(scope.As(Role::kNorm).Parameter("norm", {heads.value_dim}, Constant(1))),
        out_(scope.Weight("out", {n.width, heads.value_width()}, Normal(n.output_init_std))) {}

  Tensor Forward(const Tensor& x, const Sequences& sequences) const override {
    const Tensor positions = sequences.PositionsInDocuments();
    const Tensor filtered =
        CausalConvolution(Cast(Linear(x, qkv_), DType::kF32), convolution_, positions);
    return Mix(x, filtered, sequences.count(), positions, /*state=*/{});
  }

  // It holds the states, and the convolution's last inputs. Both start at zero.
  Cache NewCache(int64_t /*max_length*/) const override {
    Device& device = out_.device();
    const int64_t taps = convolution_.cols();
    const Tensor state =
        Tensor::Full(device, {heads_.value_heads * heads_.key_dim, heads_.value_dim}, 0);
    return [this, taps, state,
            recent = Tensor::Full(device, {taps, qkv_.rows()}, 0)](const Tensor& x) mutable {
      const Tensor rows = Concatenate({recent, Cast(Linear(x, qkv_), DType::kF32)}, 0);
      recent = SliceRows(rows, x.rows(), taps);
      std::vector<int32_t> counted(rows.rows());
      std::iota(counted.begin(), counted.end(), 0);
      const Tensor positions = Tensor::FromInts(x.device(), counted);
      const Tensor filtered =
          SliceRows(CausalConvolution(rows, convolution_, positions), taps, x.rows());
      return Mix(x, filtered, /*sequences=*/1, positions.Slice(taps, {x.rows()}), state);
    };
  }

  // The rule itself reads each state twice, and adds to it once.
  int64_t FlopsPerToken(int64_t /*seq_len*/) const override {
    return 6 * (qkv_.size() + gate_.size() + rate_decay_.size() + convolution_.size() +
                out_.size() + 3 * heads_.value_width() * heads_.key_dim);
  }

 private:
  Tensor Mix(const Tensor& x, const Tensor& filtered, int64_t sequences, const Tensor& positions,
             const Tensor& state) const {
    const int64_t count = heads_.value_heads;
    const Tensor logits = Cast(Linear(x, rate_decay_), DType::kF32);
    // The log-decay is -scale * softplus(z), and softplus(z) = -log sigmoid(-z).
    const Tensor log_decay =
        Exp(decay_log_scale_) * LogSigmoid(-(SliceColumns(logits, count, count) + decay_bias_));
    const Tensor read = DeltaRule(WithUnitKeys(filtered * Sigmoid(filtered)),
                                  Sigmoid(SliceColumns(logits, 0, count)), log_decay, heads_,
                                  sequences, positions, state);
    const Tensor normed =
        RmsNorm(Reshape(Cast(read, x.dtype()), {x.rows() * count, heads_.value_dim}), norm_, eps_);
    return Linear(GatedUnit(Concatenate({Linear(x, gate_), Reshape(normed, read.shape())}, 1)),
                  out_);
  }

  // Each head's key gets the length 1, and its query 1 / sqrt(key_dim).
  Tensor WithUnitKeys(Tensor qkv) const {
    const auto dim = static_cast<float>(heads_.key_dim);
    for (const auto& [first, weight] :
         {std::pair(int64_t{0}, 1 / dim), {heads_.key_width(), 1 / std::sqrt(dim)}}) {
      const Tensor weights = Tensor::Full(qkv.device(), {heads_.key_dim}, weight);
      qkv = RmsNormColumns(std::move(qkv), first, heads_.key_width(), weights, 1e-6F / dim);
    }
    return qkv;
  }

  DeltaHeads heads_;
  float eps_;
  Tensor qkv_, gate_, rate_decay_, convolution_, decay_log_scale_, decay_bias_, norm_, out_;
};

struct GatedDeltaNetConfig final : MixerConfig {
  int64_t key_heads = 0, value_heads = 0, key_dim = 0, value_dim = 0, convolution_width = 4;

  void Describe(Fields& f) override {
    f.Add("key_heads", key_heads, "The number of query and key heads; 0 for model.heads.")
        .Between(0, 4096);
    f.Add("value_heads", value_heads,
          "The number of value heads, each with a state; 0 for key_heads.")
        .Between(0, 4096);
    f.Add("key_dim", key_dim, "The width of a query or key; 0 for model.head_dim.")
        .Between(0, DeltaRuleShape::kMostDim);
    f.Add("value_dim", value_dim, "The width of a value; 0 for key_dim.")
        .Between(0, DeltaRuleShape::kMostDim);
    f.Add("convolution_width", convolution_width, "The tokens that the short convolution spans.")
        .Between(1, 64);
  }

  void Settle(const MixerSetup& n, Fields& f) override {
    if (key_heads == 0) key_heads = n.heads.heads;
    if (value_heads == 0) value_heads = key_heads;
    if (key_dim == 0) key_dim = n.heads.head_dim;
    if (value_dim == 0) value_dim = key_dim;
    f.Require(value_heads % key_heads == 0, "mixers",
              "has {} key_heads, which must divide its {} value_heads", key_heads, value_heads);
    f.Require(key_dim <= DeltaRuleShape::kMostDim, "mixers", "needs a key_dim of at most {}",
              DeltaRuleShape::kMostDim);
  }

  std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const override {
    return std::make_unique<GatedDeltaNet>(DeltaHeads{key_heads, value_heads, key_dim, value_dim},
                                           convolution_width, setup, scope);
  }
};

}  // namespace

std::unique_ptr<MixerConfig> NewGatedDeltaNetConfig() {
  return std::make_unique<GatedDeltaNetConfig>();
}

}  // namespace starmoe
