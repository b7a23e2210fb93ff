// STAR (arXiv 2606.08814) blends, expert by expert, a linear gate W with a gate R V. The rows of V
// follow the inputs' principal directions by the generalised Hebbian algorithm (GHA); W, R and the
// blend are trained by gradient.

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/geometry/spectrum.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

struct StarConfig final : TopKConfig {
  enum class Rule { kFixed, kScaleFree };

  Rule gha_rule = Rule::kFixed;
  double gha_rate = 5e-5;
  int64_t gha_decay_steps = 0;
  int64_t gha_iterations = 1;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Choice("gha_rule", gha_rule, {"fixed", "scale_free"},
             "Scale-free divides each basis row's rate by the variance along it.");
    f.Add("gha_rate", gha_rate, "The basis's step size. Default: 5e-5 fixed, 0.02 scale-free.")
        .AtLeast(0)
        .Otherwise(gha_rule == Rule::kFixed ? 5e-5 : 0.02);
    f.Add("gha_decay_steps", gha_decay_steps, "Divides the rate by 1 + step / this; 0 for never.")
        .AtLeast(0);
    f.Add("gha_iterations", gha_iterations, "Basis updates for each micro-batch.").Between(1, 1000);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

class StarRouter final : public TopKRouter {
 public:
  StarRouter(const StarConfig& config, const RouterSetup& n, const Scope& scope)
      : TopKRouter(config, n),
        config_(config),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        mix_(scope.Parameter("mix", {n.experts, n.experts}, OrthonormalRows())),
        alpha_(scope.Parameter("alpha", {n.experts}, Constant(0))),
        basis_(scope.State("basis", {n.experts, n.width}, UnitRows())) {}

  // Blending the gates equals blending their logits, and reads x once.
  Tensor Score(const Tensor& x) const override {
    const Tensor blend = Reshape(Sigmoid(alpha_), {alpha_.size(), 1});
    return Linear(x, Lerp(MatMul(mix_, basis_), gate_, blend));
  }

  int64_t UpdatesBeforeRouting() const override { return config_.gha_iterations; }

  // Y^T X with Y = X V^T. The other sum that GHA needs, Y^T Y, is this one times V^T.
  Sums Observe(const Tensor& x) const override { return {OuterSum(Linear(x, basis_), x)}; }

  // Sanger's rule, averaged over the tokens: V += rate * (Y^T X - tril(Y^T Y) V) / T.
  void Update(const Sums& sums, const Observed& observed) override {
    const Tensor hebb = sums[0] / static_cast<double>(observed.tokens);
    Tensor change = hebb - MatMul(Tril(Linear(hebb, basis_)), basis_);
    if (config_.gha_rule == StarConfig::Rule::kScaleFree) {
      change = change / Maximum(Sum(hebb * basis_, 1), 1e-12);
    }
    basis_.Assign(NormalizeRows(basis_ + Rate(observed.step) * change));
  }

  Sums Measure(const Routing& routing) const override { return {OuterSum(routing.x, routing.x)}; }

  // These are ratios, so the moment needs no dividing by the tokens.
  void Report(const Sums& sums, const Observed&, Metrics& metrics) const override {
    const SubspaceFit fit = FitSubspace(sums[0].ToFloats(), basis_.ToFloats(), basis_.cols());
    const std::vector<float> mix = mix_.ToFloats();
    const size_t experts = fit.eigenvalues.size();
    std::vector<double> energy(experts);
    for (size_t i = 0; i < mix.size(); ++i) {
      energy[i / experts] += mix[i] * mix[i] * fit.eigenvalues[i % experts];
    }
    metrics.Set("captured_variance", fit.captured);
    metrics.Set("gate_share", Mean(Sigmoid(alpha_)).Item());
    metrics.Set("energy_cv", CoefficientOfVariation(energy));
  }

 private:
  double Rate(int64_t step) const {
    const auto decay_steps = static_cast<double>(config_.gha_decay_steps);
    return config_.gha_rate / (decay_steps > 0 ? 1 + static_cast<double>(step) / decay_steps : 1);
  }

  StarConfig config_;
  Tensor gate_;   // W [E,D]
  Tensor mix_;    // R [E,E]
  Tensor alpha_;  // [E]; sigmoid(alpha) is the share of W.
  Tensor basis_;  // V [E,D]
};

std::unique_ptr<Router> StarConfig::NewRouter(const RouterSetup& setup, const Scope& scope) const {
  return std::make_unique<StarRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewStarConfig() { return std::make_unique<StarConfig>(); }

}  // namespace starmoe
