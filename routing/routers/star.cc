// STAR (arXiv 2606.08814) blends, expert by expert, a linear gate W with a gate R V. The rows of V
// follow the inputs' principal directions by the generalised Hebbian algorithm (GHA); W, R and the
// blend are trained by gradient.

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/geometry/spectrum.h"
#include "routing/geometry/statistics.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

struct StarConfig final : TopKConfig {
  enum class Rule { kFixed, kScaleFree };
  enum class Mix { kLearned, kIdentity, kFixed };
  enum class Update { kBeforeRoute, kPerStep, kNever };
  enum class BasisInit { kRandom, kPca };

  Mix mix = Mix::kLearned;
  bool interpolate = true;
  BasisInit basis_init = BasisInit::kRandom;
  Update update = Update::kBeforeRoute;
  Rule gha_rule = Rule::kFixed;
  double gha_rate = 5e-5;
  std::optional<double> gha_final_rate;
  int64_t gha_decay_steps = 0;
  int64_t gha_iterations = 1;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Choice("mix", mix, {"learned", "identity", "fixed"},
             "The mixing matrix R, which starts as a random rotation unless it is the identity.");
    f.Add("interpolate", interpolate, "Blend with a linear gate; otherwise R V routes alone.");
    f.Choice("basis_init", basis_init, {"random", "pca"},
             "Where the basis starts: at random directions, or at the principal ones of the first "
             "micro-batch.")
        .ChangesLogits(false);
    f.Choice("update", update, {"before_route", "per_step", "never"},
             "When the basis learns: before each micro-batch, after each step, or not at all.")
        .ChangesLogits(false);
    f.Choice("gha_rule", gha_rule, {"fixed", "scale_free"},
             "The basis's update rule; scale_free divides a row's rate by the variance along it.")
        .ChangesLogits(false);
    f.Add("gha_rate", gha_rate, "The basis's step size. Default: 5e-5 fixed, 0.02 scale-free.")
        .AtLeast(0)
        .Otherwise(gha_rule == Rule::kFixed ? 5e-5 : 0.02)
        .ChangesLogits(false);
    f.Add("gha_final_rate", gha_final_rate,
          "If set, the rate follows the optimizer's warm-up and decay, from gha_rate down to this. "
          "Default: none.")
        .ChangesLogits(false);
    f.Require(gha_final_rate.value_or(0) >= 0, "gha_final_rate", "must be at least 0");
    f.Add("gha_decay_steps", gha_decay_steps,
          "The rate is divided by 1 + step / this; 0 for no decay.")
        .AtLeast(0)
        .ChangesLogits(false);
    f.Add("gha_iterations", gha_iterations, "GHA steps in each update.")
        .Between(1, 1000)
        .ChangesLogits(false);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

class StarRouter final : public TopKRouter {
 public:
  StarRouter(const StarConfig& config, const RouterSetup& n, const Scope& scope)
      : TopKRouter(config, n, scope), config_(config) {
    const Shape square = {n.experts, n.experts};
    if (config.interpolate)
      gate_ = scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std));
    if (config.mix == Mix::kLearned) mix_ = scope.Parameter("mix", square, OrthonormalRows());
    if (config.mix == Mix::kFixed) mix_ = scope.State("mix", square, OrthonormalRows());
    if (config.interpolate) alpha_ = scope.Parameter("alpha", {n.experts}, Constant(0));
    basis_ = scope.State("basis", {n.experts, n.width}, UnitRows());
  }

  bool ReadsBf16() const override { return !has_jitter(); }

  // Blending the gates equals blending their logits, and reads x once.
  Tensor Logits(const Tensor& x) const override { return Linear(x, LinearGate()); }

  Tensor LinearGate() const override {
    const Tensor mixed = MixedBasis();
    return gate_ ? Lerp(mixed, gate_, GateShare()) : mixed;
  }

  // A learned R starts at zero, so that the routes stay put while V moves, until gradients say
  // otherwise. Without W, the basis itself has to be the gate.
  void StartFrom(const Tensor& gate) override {
    const bool learns_mix = config_.mix == Mix::kLearned;
    has_taken_over_ = true;
    if (gate_) {
      if (learns_mix) mix_.Assign(0 * mix_);
      alpha_.Assign(0 * alpha_);
      gate_.Assign(Lerp(MixedBasis(), gate, 1 / GateShare()));
    } else if (learns_mix) {
      basis_.Assign(NormalizeRows(gate));
      mix_.Assign(Identity(gate.device(), gate.rows()) * Sqrt(Sum(gate * gate, 1)));
    }
  }

  Sums ObserveFirstInputs(const Tokens& tokens) const override {
    if (config_.basis_init == StarConfig::BasisInit::kRandom) return {};
    return SecondMoment(tokens);
  }

  // Routes that were taken over from another router outlast the change of basis.
  void UpdateFromFirstInputs(const Totals& totals) override {
    const Tensor gate = 1 * LinearGate();
    basis_.Upload(
        PrincipalDirections(totals["moment"].ToFloats(), basis_.ToFloats(), basis_.cols()));
    if (has_taken_over_) StartFrom(gate);
  }

  int64_t UpdatesBeforeRouting() const override {
    return config_.update == Update::kBeforeRoute ? config_.gha_iterations : 0;
  }

  // Sums Y^T X with Y = X V^T. The other sum that GHA needs, Y^T Y, is this one times V^T.
  Sums ObserveInputs(const Tokens& tokens) const override {
    return {{"hebb", HebbianSums(tokens.x, basis_)}};
  }

  void UpdateBeforeRouting(const Totals& totals) override { Learn(totals["hebb"], totals); }

  std::vector<Tensor> AdaptedState() const override {
    return config_.update == Update::kNever ? std::vector<Tensor>() : std::vector{basis_};
  }

  // Adaptation uses the scale-free rule, so that one rate suits every model and layer.
  void Adapt(const Totals& totals, double rate) override {
    Learn(totals["hebb"], totals.tokens, StarConfig::Rule::kScaleFree, rate);
  }

  // Once the tokens are gone, a second iteration needs their whole second moment.
  Sums Observe(const Routing& routing) const override {
    Sums sums = TopKRouter::Observe(routing);
    if (config_.update != Update::kPerStep) return sums;
    sums.merge(config_.gha_iterations == 1 ? ObserveInputs(routing.tokens) : Measure(routing));
    return sums;
  }

  void UpdateAfterStep(const Totals& layer, const Totals& model) override {
    TopKRouter::UpdateAfterStep(layer, model);
    if (config_.update != Update::kPerStep) return;
    if (config_.gha_iterations == 1) return Learn(layer["hebb"], layer);
    const Tensor& moment = layer["moment"];
    for (int64_t i = 0; i < config_.gha_iterations; ++i) Learn(MatMul(basis_, moment), layer);
  }

  Sums Measure(const Routing& routing) const override { return SecondMoment(routing.tokens); }

  // The metrics are ratios, so the moment needs no dividing by the tokens.
  void Report(const Totals& totals, Metrics& metrics) const override {
    const SubspaceFit fit =
        FitSubspace(totals["moment"].ToFloats(), basis_.ToFloats(), basis_.cols());
    const std::vector<float> mix =
        (mix_ ? mix_ : Identity(basis_.device(), basis_.rows())).ToFloats();
    const size_t experts = fit.eigenvalues.size();
    std::vector<double> energy(experts);
    for (size_t i = 0; i < mix.size(); ++i) {
      energy[i / experts] += mix[i] * mix[i] * fit.eigenvalues[i % experts];
    }
    metrics.Set("captured_variance", fit.captured);
    metrics.Set("gate_share", alpha_ ? Mean(Sigmoid(alpha_)).Item() : 0);
    metrics.Set("energy_cv", CoefficientOfVariation(energy));
  }

 private:
  using Mix = StarConfig::Mix;
  using Update = StarConfig::Update;

  static Sums SecondMoment(const Tokens& tokens) {
    const Tensor x = Cast(tokens.x, DType::kF32);
    return {{"moment", OuterSum(x, x)}};
  }

  Tensor MixedBasis() const { return mix_ ? MatMul(mix_, basis_) : basis_; }
  Tensor GateShare() const { return Reshape(Sigmoid(alpha_), {alpha_.size(), 1}); }

  // Sanger's rule, with hebb = Y^T X: V += rate * (Y^T X - tril(Y^T Y) V) / T.
  void Learn(const Tensor& hebb, int64_t tokens, StarConfig::Rule rule, double rate) {
    const HebbianStep step = {1 / static_cast<float>(tokens), static_cast<float>(rate),
                              rule == StarConfig::Rule::kScaleFree};
    basis_.Assign(HebbianUpdate(step, hebb, basis_));
  }

  void Learn(const Tensor& hebb, const Totals& at) {
    Learn(hebb, at.tokens, config_.gha_rule, Rate(at));
  }

  double Rate(const Totals& at) const {
    const std::optional<double>& last = config_.gha_final_rate;
    const double rate = last ? at.schedule.Rate(config_.gha_rate, *last) : config_.gha_rate;
    const auto decay_steps = static_cast<double>(config_.gha_decay_steps);
    return rate / (decay_steps > 0 ? 1 + static_cast<double>(at.step) / decay_steps : 1);
  }

  StarConfig config_;
  bool has_taken_over_ = false;
  Tensor gate_;   // W [E,D]; empty without interpolation, as alpha is.
  Tensor mix_;    // R [E,E]; empty for the identity.
  Tensor alpha_;  // [E]; sigmoid(alpha) is the share of W.
  Tensor basis_;  // V [E,D]
};

std::unique_ptr<Router> StarConfig::NewRouter(const RouterSetup& setup, const Scope& scope) const {
  return std::make_unique<StarRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewStarConfig() { return std::make_unique<StarConfig>(); }

}  // namespace starmoe
