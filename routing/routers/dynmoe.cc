// DynMoE: a token visits, with equal weights, every living expert whose cosine with it passes that
// expert's threshold. The E experts are slots: an idle one dies, and unrouted tokens revive one.

#include <algorithm>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"

namespace starmoe {
namespace {

struct DynMoeConfig final : RouterConfig {
  int64_t initial_experts = 0;
  int64_t adapt_every = 100;
  bool adapt_by_epoch = false;
  double diversity_weight = 0.01;

  void Describe(Fields& f) override {
    f.Add("initial_experts", initial_experts,
          "Experts alive at the start. 0 takes 2 * top_k, of which a token passes about half.")
        .AtLeast(0);
    f.Add("adapt_every", adapt_every,
          "Steps between changes to which experts are alive; 0 for never.");
    f.Require(adapt_every == 0 || adapt_every >= 4, "adapt_every", "must be 0, or at least 4");
    f.Add("adapt_by_epoch", adapt_by_epoch,
          "In a run by epochs, adapt once an epoch instead of by adapt_every.");
    f.Add("diversity_weight", diversity_weight,
          "The weight of the loss that keeps gates apart and short.")
        .AtLeast(0);
  }

  void Check(const RoutingConfig& layer, int64_t width, Fields& f) const override {
    f.Require(initial_experts <= layer.experts, "router.initial_experts",
              "({}) cannot exceed model.moe.experts ({})", initial_experts, layer.experts);
    f.Require(layer.experts <= width, "experts",
              "({}) cannot exceed model.width ({}), since dynmoe's gates start orthogonal",
              layer.experts, width);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

Initializer OnesThenZeros(int64_t ones) {
  return [ones](const Random&, const Shape&, std::span<float> values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i < ones ? 1 : 0;
  };
}

class DynMoeRouter final : public Router {
 public:
  DynMoeRouter(const DynMoeConfig& config, const RouterSetup& n, const Scope& scope)
      : Router(n),
        config_(config),
        gate_(scope.Parameter("gate", {n.experts, n.width}, OrthonormalRows())),
        threshold_(scope.Parameter("threshold", {n.experts}, Constant(0))),
        alive_(scope.State(
            "alive", {n.experts},
            OnesThenZeros(config.initial_experts > 0 ? config.initial_experts : 2 * n.top_k))),
        counts_(scope.State("window_counts", {n.experts}, Constant(0))),
        unrouted_(scope.State("window_unrouted", {n.width}, Constant(0))) {}

  Tensor Score(const Tokens& tokens) const override { return Cosines(tokens.x, gate_); }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Tensor passed = Greater(scores, threshold_) * alive_;
    if (tokens.training()) return {passed, scores.size()};
    // Outside training, a token that passes no threshold goes to the nearest expert.
    return {passed + Unrouted(passed) * TopKMask(Masked(scores, alive_), 1), scores.size()};
  }

  // Each selected pair counts 1, but has the gradient of its margin.
  Tensor Weigh(const Tensor& scores, const Selection& selection) const override {
    const Tensor closeness = Sigmoid(scores);
    const Tensor margin = closeness - Sigmoid(threshold_);
    const Tensor votes = selection.mask * (margin - StopGradient(margin) + 1);
    return votes / Maximum(Sum(votes, 1), 0.5);
  }

  Tensor Loss(const Routing&, const Totals&) const override {
    if (config_.diversity_weight == 0) return {};
    const Tensor both_alive = AsColumn(alive_) * alive_;
    const Tensor overlap =
        (Cosines(gate_, gate_) - Identity(gate_.device(), gate_.rows())) * both_alive;
    // Orthogonal gates overlap by rounding alone, which the root would give a gradient of length 1.
    const Tensor squares = Sum(overlap * overlap);
    const Tensor diversity = Root(squares) * Greater(squares, 1e-8);
    return config_.diversity_weight * (diversity + Mean(Root(Sum(gate_ * gate_, 1))));
  }

  Sums Observe(const Routing& routing) const override {
    const Tensor& mask = routing.selection.mask;
    return {{"counts", Sum(mask, 0)}, {"unrouted", OuterSum(Unrouted(mask), routing.tokens.x)}};
  }

  // The third quarter of each period is watched, and acted on at its end.
  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    const bool by_epoch = config_.adapt_by_epoch && layer.epoch_steps > 0;
    // A period under 3 steps would have no third quarter.
    const int64_t period = by_epoch ? std::max<int64_t>(3, layer.epoch_steps) : config_.adapt_every;
    if (period == 0) return;
    const int64_t phase = (layer.step - 1) % period + 1, last = period - CeilDiv(period, 4);
    if (phase <= period / 2 || phase > last) return;
    counts_.Assign(counts_ + Reshape(layer["counts"], counts_.shape()));
    unrouted_.Assign(unrouted_ + Reshape(layer["unrouted"], unrouted_.shape()));
    if (phase == last) KillAndRevive();
  }

  void Report(const Totals&, Metrics& metrics) const override {
    metrics.Set("alive_experts", Sum(alive_).Item());
  }

 private:
  static Tensor Unrouted(const Tensor& mask) { return 1 - Largest(mask, 1); }
  static Tensor AsColumn(const Tensor& x) { return Reshape(x, {x.size(), 1}); }
  static Tensor Root(const Tensor& x) { return Sqrt(Maximum(x, 1e-24)); }  // Differentiable at 0.

  // A revived expert points at the tokens that nobody took, and keeps the weights it had.
  void KillAndRevive() {
    const Tensor used = Greater(counts_, 0), free = 1 - used;
    const Tensor length = Sqrt(Sum(unrouted_ * unrouted_));
    const Tensor revived = TopKMask(free, 1) * free * Greater(length, 0);
    gate_.Assign(Lerp(gate_, unrouted_ / Maximum(length, 1e-12), AsColumn(revived)));
    threshold_.Assign(threshold_ * (1 - revived));
    alive_.Assign(used + revived);
    counts_.Assign(0 * counts_);
    unrouted_.Assign(0 * unrouted_);
  }

  DynMoeConfig config_;
  Tensor gate_;       // [E,D]
  Tensor threshold_;  // [E]
  Tensor alive_;      // [E], of 0 and 1.
  Tensor counts_;     // [E]: the tokens that each expert took while watched.
  Tensor unrouted_;   // [D]: the sum of the tokens that no expert took.
};

std::unique_ptr<Router> DynMoeConfig::NewRouter(const RouterSetup& setup,
                                                const Scope& scope) const {
  return std::make_unique<DynMoeRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewDynMoeConfig() { return std::make_unique<DynMoeConfig>(); }

}  // namespace starmoe
