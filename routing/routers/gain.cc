// Our own design. To second order, an expert lowers a token's loss by half the square of its weight
// times the loss's slope by that weight. Backward gives the slopes of the experts that ran, and
// from those the router learns to foretell their size. After its first, a token takes experts while
// their estimated gain passes a price, which is steered to a mean of k experts.

#include <cmath>

#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/cutoffs.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

class GainRouter final : public TopKRouter {
 public:
  GainRouter(double estimate_weight, const RouterSetup& n, const Scope& scope)
      : TopKRouter({}, n, scope),
        estimate_weight_(estimate_weight),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        estimator_(scope.Parameter("estimator", {n.experts, n.width}, Constant(0))),
        further_(n.top_k, scope.Child("gains")) {}

  bool ReadsBf16() const override { return true; }
  Tensor Logits(const Tensor& x) const override { return Linear(x, gate_); }
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    return {further_.Mask(scores, Merits(scores, tokens)), scores.size()};
  }

  // This is the likelihood of normal slopes, whose common scale is fitted for each micro-batch.
  bool HasHindsight() const override { return estimate_weight_ > 0; }
  Tensor HindsightLoss(const Routing& routing, const Tensor& slopes) const override {
    const Tensor& mask = routing.selection.mask;
    const Tensor log_sizes = LogSlopeSizes(StopGradient(routing.tokens.x));
    const Tensor squares = mask * (slopes * slopes + 1e-30) * Exp(-2 * log_sizes);
    const std::vector<Tensor> totals = SumOverRanks({StopGradient(Sum(squares)), Sum(mask)});
    return estimate_weight_ *
           Mean(Sum(squares * (totals[1] / totals[0]) + 2 * mask * log_sizes, 1));
  }

  Sums Observe(const Routing& routing) const override {
    Sums sums = TopKRouter::Observe(routing);
    sums["counts"] = FurtherExperts::Counts(routing.scores, Merits(routing.scores, routing.tokens));
    return sums;
  }

  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    further_.running().Update(layer.PerToken("counts"));
  }

  void Calibrate(const Totals& totals) override {
    further_.running().Replace(totals.PerToken("counts"));
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("log_price", 2 * further_.Cutoff());
  }

 private:
  // [T,E]: the logarithm of each slope's root mean square, up to a constant.
  Tensor LogSlopeSizes(const Tensor& x) const {
    return Linear(x, estimator_) / std::sqrt(static_cast<double>(x.cols()));
  }

  // Half the logarithm of each pair's gain, up to a constant.
  Tensor Merits(const Tensor& scores, const Tokens& tokens) const {
    return scores - LogSumExp(scores) + LogSlopeSizes(tokens.x);
  }

  double estimate_weight_;
  Tensor gate_, estimator_;  // [E,D]
  FurtherExperts further_;
};

struct GainConfig final : OwnSelectionConfig {
  double estimate_weight = 0.01;

  void Describe(Fields& f) override {
    f.Add("estimate_weight", estimate_weight,
          "The weight of the loss that teaches the estimate. At 0, gains follow the weights alone.")
        .AtLeast(0)
        .ChangesLogits(false);
  }

  bool HasCutoffs() const override { return true; }
  int64_t WeightsPerToken(int64_t width, int64_t experts) const override {
    return 2 * width * experts;
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<GainRouter>(estimate_weight, setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewGainConfig() { return std::make_unique<GainConfig>(); }

}  // namespace starmoe
