// ReMoE: the weights are the ReLU of the logits, so a token has any number of experts. An L1 loss,
// whose coefficient adapts, holds their mean over the whole model at k.

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"
#include "routing/routers/balance_losses.h"

namespace starmoe {
namespace {

struct ReMoeConfig final : RouterConfig {
  double l1_start = 1e-8;
  double l1_factor = 1.2;

  void Describe(Fields& f) override {
    f.Add("l1_start", l1_start, "The first coefficient of the L1 loss.").Above(0);
    f.Add("l1_factor", l1_factor,
          "The factor by which that coefficient rises or falls after each step.")
        .AtLeast(1);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

class ReMoeRouter final : public Router {
 public:
  ReMoeRouter(const ReMoeConfig& config, const RouterSetup& n, const Scope& scope)
      : Router(n),
        factor_(config.l1_factor),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        l1_(scope.State("l1_coefficient", {1}, Constant(static_cast<float>(config.l1_start)))) {}

  Tensor Score(const Tokens& tokens) const override { return Linear(tokens.x, gate_); }

  Selection Select(const Tensor& scores, const Tokens&) const override {
    return {Greater(scores, 0), scores.size()};
  }

  Tensor Weigh(const Tensor& scores, const Selection&) const override { return Maximum(scores, 0); }

  Tensor Loss(const Routing& routing, const Totals&) const override {
    const Tensor shares = routing.observed.PerToken("counts");
    return Sum(l1_) * SwitchLoss(routing.weights, shares, setup().top_k);
  }

  Sums Observe(const Routing& routing) const override {
    const Tensor counts = Sum(routing.selection.mask, 0);
    const auto target = static_cast<double>(routing.tokens.count() * setup().top_k);
    return {{"counts", counts}, {"excess_pairs", Sum(counts) - target}};
  }

  void UpdateAfterStep(const Totals& /*layer*/, const Totals& model) override {
    const Tensor too_dense = Greater(model["excess_pairs"], 0);
    // From zero it could never rise again.
    l1_.Assign(Maximum(Lerp(l1_ / factor_, l1_ * factor_, too_dense), 1e-30));
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("l1_coefficient", l1_.Item());
  }

 private:
  double factor_;
  Tensor gate_, l1_;
};

std::unique_ptr<Router> ReMoeConfig::NewRouter(const RouterSetup& setup, const Scope& scope) const {
  return std::make_unique<ReMoeRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewReMoeConfig() { return std::make_unique<ReMoeConfig>(); }

}  // namespace starmoe
