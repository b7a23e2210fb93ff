// Top-p routing: a token takes experts by falling probability, up to the one that
// brings their sum over a threshold. Unless that is given, it is steered to a mean of k experts.

#include <cmath>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/cutoffs.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

struct TopPConfig final : OwnSelectionConfig {
  std::optional<double> threshold;
  double entropy_weight = 1e-4;

  void Describe(Fields& f) override {
    f.Add("threshold", threshold,
          "The probability that a token's experts must exceed together. Default: whatever gives a "
          "mean of top_k experts.");
    f.Require(threshold.value_or(0) >= 0 && threshold.value_or(0) < 1, "threshold",
              "must be at least 0, and below 1");
    f.Add("entropy_weight", entropy_weight, "The weight of the loss on each token's entropy.")
        .AtLeast(0)
        .ChangesLogits(false);
  }

  bool HasCutoffs() const override { return !threshold; }
  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

class TopPRouter final : public TopKRouter {
 public:
  TopPRouter(const TopPConfig& config, const RouterSetup& n, const Scope& scope)
      : TopKRouter({}, n, scope),
        config_(config),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        further_(n.top_k, scope.Child("mass_left")) {}

  bool ReadsBf16() const override { return true; }
  Tensor Logits(const Tensor& x) const override { return Linear(x, gate_); }
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

  Selection Select(const Tensor& scores, const Tokens&) const override {
    return {config_.threshold ? 1 - Greater(MassBefore(scores), *config_.threshold)
                              : further_.Mask(scores, LogMassLeft(scores)),
            scores.size()};
  }

  Tensor Loss(const Routing& routing, const Totals& so_far) const override {
    const Tensor& logits = routing.scores;
    const Tensor entropy = Mean(LogSumExp(logits) - Sum(Softmax(logits) * logits, 1));
    const Tensor own = config_.entropy_weight * entropy,
                 balance = TopKRouter::Loss(routing, so_far);
    return balance ? balance + own : own;
  }

  Sums Observe(const Routing& routing) const override {
    Sums sums = TopKRouter::Observe(routing);
    sums["counts"] = FurtherExperts::Counts(routing.scores, LogMassLeft(routing.scores));
    return sums;
  }

  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    further_.running().Update(layer.PerToken("counts"));
  }

  void Calibrate(const Totals& totals) override {
    further_.running().Replace(totals.PerToken("counts"));
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("threshold",
                config_.threshold.value_or(-std::expm1(std::min(further_.Cutoff(), 0.0F))));
  }

 private:
  // For each pair, the probability of the experts that the token prefers.
  static Tensor MassBefore(const Tensor& scores) {
    const Sorted p = Sort(Softmax(scores));
    return p.Unsort(CumulativeSum(p.values, 1) - p.values);
  }

  static Tensor LogMassLeft(const Tensor& scores) {
    return Log(Maximum(1 - MassBefore(scores), 1e-6));
  }

  TopPConfig config_;
  Tensor gate_;
  FurtherExperts further_;
};

std::unique_ptr<Router> TopPConfig::NewRouter(const RouterSetup& setup, const Scope& scope) const {
  return std::make_unique<TopPRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewTopPConfig() { return std::make_unique<TopPConfig>(); }

}  // namespace starmoe
