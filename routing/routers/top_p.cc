// Top-p routing: a token takes experts by falling probability, up to the one that
// brings their sum over a threshold. Unless that is given, it is steered to a mean of k experts.

#include <cmath>

#include "engine/ops/math.h"
#include "routing/routers/steered.h"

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

class TopPRouter final : public SteeredRouter {
 public:
  TopPRouter(const TopPConfig& config, const RouterSetup& n, const Scope& scope)
      : SteeredRouter("mass_left", n, scope), config_(config) {}

  Tensor MeritsOf(const Tensor& scores, const Tokens&) const override {
    return Log(Maximum(1 - MassBefore(scores), 1e-6));
  }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    if (!config_.threshold) return SteeredRouter::Select(scores, tokens);
    return {1 - Greater(MassBefore(scores), *config_.threshold), scores.size()};
  }

  Tensor Loss(const Routing& routing, const Totals& so_far) const override {
    const Tensor& logits = routing.scores;
    const Tensor entropy = Mean(LogSumExp(logits) - Sum(Softmax(logits) * logits, 1));
    const Tensor own = config_.entropy_weight * entropy,
                 balance = TopKRouter::Loss(routing, so_far);
    return balance ? balance + own : own;
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("threshold", config_.threshold.value_or(-std::expm1(std::min(Cutoff(), 0.0F))));
  }

 private:
  // For each pair, the probability of the experts that the token prefers.
  static Tensor MassBefore(const Tensor& scores) {
    const Sorted p = Sort(Softmax(scores));
    return p.Unsort(CumulativeSum(p.values, 1) - p.values);
  }

  TopPConfig config_;
};

std::unique_ptr<Router> TopPConfig::NewRouter(const RouterSetup& setup, const Scope& scope) const {
  return std::make_unique<TopPRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewTopPConfig() { return std::make_unique<TopPConfig>(); }

}  // namespace starmoe
