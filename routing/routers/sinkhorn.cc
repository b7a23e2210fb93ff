// Sinkhorn routing, as Megatron has it. Training selects on the logits once each expert's have been
// shifted so that all get the same probability over the micro-batch. Evaluation selects on the
// logits themselves, which keeps it causal.

#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"

namespace starmoe {
namespace {

class SinkhornRouter final : public Router {
 public:
  SinkhornRouter(int64_t iterations, bool by_sigmoid, const RouterSetup& n, const Scope& scope)
      : Router(n),
        iterations_(iterations),
        by_sigmoid_(by_sigmoid),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))) {}

  bool ReadsBf16() const override { return true; }
  Tensor Score(const Tokens& tokens) const override { return Linear(tokens.x, gate_); }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }
  Tensor LinearGate() const override { return gate_; }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Tensor merits = tokens.training() ? scores + Log(ExpertFactors(Softmax(scores))) : scores;
    return {TopKMask(merits, setup().top_k), tokens.count() * setup().top_k};
  }

  Tensor Weigh(const Tensor& scores, const Selection&) const override {
    return by_sigmoid_ ? Sigmoid(scores) : Softmax(scores);
  }

 private:
  // [1,E]. Scales the rows and the columns of p[T,E] in turn. The count is fixed, since a test of
  // convergence would wait for the device.
  Tensor ExpertFactors(const Tensor& p) const {
    Tensor factors = Tensor::Full(p.device(), {1, p.cols()}, 1);
    for (int64_t i = 0; i < iterations_; ++i) {
      const Tensor loads = SumOverRanks({OuterSum(1 / Linear(p, factors), p)})[0];
      factors = 1 / Maximum(loads / Sum(loads), 1e-15);
    }
    return factors;
  }

  int64_t iterations_;
  bool by_sigmoid_;
  Tensor gate_;
};

struct SinkhornConfig final : RouterConfig {
  int64_t iterations = 12;
  std::string weights = "auto";

  void Describe(Fields& f) override {
    f.Choice("weights", weights, {"auto", "softmax", "sigmoid"},
             "The function that turns logits into weights. auto takes sigmoid for top 1.");
    f.Add("iterations", iterations, "How often the rows and then the columns are scaled.")
        .Between(1, 1000)
        .ChangesLogits(false);
  }

  void Settle(const RoutingConfig& layer) override {
    if (weights == "auto") weights = layer.top_k == 1 ? "sigmoid" : "softmax";
  }

  SoftmaxTopK AsSoftmaxTopK() const override {
    return {weights == "sigmoid" ? "its weights are sigmoids, not a softmax" : ""};
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<SinkhornRouter>(iterations, weights == "sigmoid", setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewSinkhornConfig() { return std::make_unique<SinkhornConfig>(); }

}  // namespace starmoe
