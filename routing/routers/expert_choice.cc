// Each expert takes the tokens of the micro-batch that give it the highest probability. That looks
// at later tokens, so outside training an expert takes those that reach its usual cut-off instead.

#include <algorithm>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"

namespace starmoe {
namespace {

class ExpertChoiceRouter final : public Router {
 public:
  ExpertChoiceRouter(bool causal, const RouterSetup& n, const Scope& scope)
      : Router(n),
        causal_(causal),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        cutoff_(scope.State("cutoff", {n.experts}, Constant(1 / static_cast<float>(n.experts)))),
        cutoff_mass_(scope.State("cutoff_mass", {1}, Constant(0))) {}

  Tensor Score(const Tokens& tokens) const override { return Linear(tokens.x, gate_); }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Tensor probabilities = Softmax(scores);
    if (tokens.training() || (tokens.purpose == Purpose::kEvaluation && !causal_)) {
      const int64_t quota = Quota(tokens.count());
      return {TopKMaskOfColumns(probabilities, quota), quota * setup().experts};
    }
    return {1 - Greater(cutoff_, probabilities), scores.size()};
  }

  Tensor Weigh(const Tensor& scores, const Selection&) const override { return Softmax(scores); }

  // The lowest probability that each expert takes in training, counted once for each token.
  Sums Observe(const Routing& routing) const override {
    const Tensor taken = routing.tokens.training()
                             ? routing.selection.mask
                             : TopKMaskOfColumns(routing.weights, Quota(routing.tokens.count()));
    const Tensor negated = Largest(Masked(-1 * routing.weights, taken), 0);
    return {{"cutoff", negated * -static_cast<double>(routing.tokens.count())}};
  }

  // A moving average over the steps so far, with no pull towards the initial value.
  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    constexpr double kDecay = 0.99;
    cutoff_mass_.Assign(kDecay * cutoff_mass_ + (1 - kDecay));
    const Tensor newest = Reshape(layer.PerToken("cutoff"), cutoff_.shape());
    cutoff_.Assign(Lerp(cutoff_, newest, (1 - kDecay) / cutoff_mass_));
  }

  void Calibrate(const Totals& totals) override {
    cutoff_.Assign(Reshape(totals.PerToken("cutoff"), cutoff_.shape()));
  }

 private:
  int64_t Quota(int64_t tokens) const {
    const RouterSetup& n = setup();
    const double factor = n.capacity_factor > 0 ? n.capacity_factor : 1;
    const double quota =
        factor * static_cast<double>(tokens * n.top_k) / static_cast<double>(n.experts);
    return std::clamp<int64_t>(static_cast<int64_t>(quota), 1, tokens);
  }

  bool causal_;
  Tensor gate_, cutoff_, cutoff_mass_;
};

struct ExpertChoiceConfig final : RouterConfig {
  std::string evaluation = "causal";

  void Describe(Fields& f) override {
    f.Choice("evaluation", evaluation, {"causal", "non_causal"},
             "How evaluation selects tokens: by each expert's usual cut-off, or from the whole "
             "batch as in training.");
  }

  bool IsCausal() const override { return evaluation == "causal"; }
  bool DependsOnRanks() const override { return true; }
  bool HasCutoffs() const override { return true; }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<ExpertChoiceRouter>(IsCausal(), setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewExpertChoiceConfig() {
  return std::make_unique<ExpertChoiceConfig>();
}

}  // namespace starmoe
