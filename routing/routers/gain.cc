// Our own design. To second order, an expert lowers a token's loss by half the square of its weight
// times the loss's slope by that weight. Backward gives the slopes of the experts that ran, and
// from those the router learns to foretell their size. After its first, a token takes experts while
// their estimated gain passes a price, which is steered to a mean of k experts.

#include <cmath>

#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/steered.h"

namespace starmoe {
namespace {

class GainRouter final : public SteeredRouter {
 public:
  GainRouter(double estimate_weight, const RouterSetup& n, const Scope& scope)
      : SteeredRouter("gains", n, scope),
        estimate_weight_(estimate_weight),
        estimator_(estimate_weight > 0
                       ? scope.Parameter("estimator", {n.experts, n.width}, Constant(0))
                       : scope.State("estimator", {n.experts, n.width}, Constant(0))) {}

  // Half the logarithm of each pair's gain, up to a constant.
  Tensor MeritsOf(const Tensor& scores, const Tokens& tokens) const override {
    return scores - LogSumExp(scores) + LogSlopeSizes(tokens.x);
  }

  // Takes each slope for a normal draw whose deviation is the estimate, times a scale that is
  // fitted to the micro-batch. The loss is twice their negative log-likelihood.
  bool HasHindsight() const override { return estimate_weight_ > 0; }
  Tensor HindsightLoss(const Routing& routing, const Tensor& slopes) const override {
    const Tensor ran = Greater(slopes * slopes, 0);
    const Tensor log_sizes = LogSlopeSizes(StopGradient(routing.tokens.x));
    const Tensor squares = slopes * slopes * Exp(-2 * log_sizes);
    const std::vector<Tensor> totals = SumOverRanks({StopGradient(Sum(squares)), Sum(ran)});
    const Tensor precision = totals[1] / (totals[0] + 1e-30);
    return estimate_weight_ * Mean(Sum(precision * squares + 2 * ran * log_sizes, 1));
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("log_price", 2 * Cutoff());
  }

 private:
  // [T,E]: the logarithm of each slope's root mean square, up to a constant.
  Tensor LogSlopeSizes(const Tensor& x) const {
    return Linear(x, estimator_) / std::sqrt(static_cast<double>(x.cols()));
  }

  double estimate_weight_;
  Tensor estimator_;  // [E,D]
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
