// Expert threshold routing (arXiv 2603.11535): an expert takes each token whose logit is above its
// cut-off, which follows the logit that would have given it an even share of earlier steps' tokens.

#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"
#include "routing/routers/cutoffs.h"

namespace starmoe {
namespace {

struct ThresholdConfig final : RouterConfig {
  double cutoff_decay = 0.9;
  int64_t warmup_steps = 100;

  void Describe(Fields& f) override {
    f.Add("cutoff_decay", cutoff_decay,
          "The decay of the moving average behind the cut-offs. The paper has 0.99.")
        .Between(0, 0.9999)
        .ChangesLogits(false);
    f.Add("warmup_steps", warmup_steps,
          "The first steps, in which experts choose from the micro-batch itself. The paper has "
          "4,000.")
        .AtLeast(0)
        .ChangesLogits(false);
  }

  bool HasCutoffs() const override { return true; }
  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

class ThresholdRouter final : public Router {
 public:
  ThresholdRouter(const ThresholdConfig& config, const RouterSetup& n, const Scope& scope)
      : Router(n),
        warmup_steps_(config.warmup_steps),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        running_(n.experts, config.cutoff_decay, scope.Child("logits")) {}

  bool ReadsBf16() const override { return true; }
  Tensor Score(const Tokens& tokens) const override { return Linear(tokens.x, gate_); }
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Tensor all = Tensor::Full(scores.device(), {scores.cols()}, 1);
    const Tensor share = static_cast<double>(setup().top_k) / Sum(offered() ? offered() : all);
    if (!tokens.training() || tokens.step > warmup_steps_) {
      return {running_.Passing(scores, share, TopKMask(scores, setup().top_k)), scores.size()};
    }
    const Tensor count = Tensor::Full(scores.device(), {}, static_cast<float>(tokens.count()));
    const std::vector<Tensor> totals = SumOverRanks({CountsAboveLevels(scores), count});
    return {Greater(scores, CutoffFor(totals[0], share * totals[1])), scores.size()};
  }

  Tensor Weigh(const Tensor& scores, const Selection&) const override { return Sigmoid(scores); }

  Sums Observe(const Routing& routing) const override {
    return {{"counts", CountsAboveLevels(routing.scores)}};
  }

  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    running_.Update(layer.PerToken("counts"));
  }

  void Calibrate(const Totals& totals) override { running_.Replace(totals.PerToken("counts")); }

 private:
  int64_t warmup_steps_;
  Tensor gate_;
  RunningCounts running_;
};

std::unique_ptr<Router> ThresholdConfig::NewRouter(const RouterSetup& setup,
                                                   const Scope& scope) const {
  return std::make_unique<ThresholdRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewThresholdConfig() { return std::make_unique<ThresholdConfig>(); }

}  // namespace starmoe
