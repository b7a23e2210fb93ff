#include "layers/blocks/moe.h"

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"

namespace starmoe {
namespace {

// A plan that sends each of `tokens` to each of `experts`.
Plan EveryPair(Device& device, int64_t tokens, int64_t experts) {
  return BuildPlan(Tensor::Full(device, {tokens, experts}, 1), tokens * experts);
}

class ExpertsOfPass final : public LayerExperts {
 public:
  ExpertsOfPass(const FeedForward& networks, const Tensor& input_weight, const Plan& plan,
                const Tensor& outputs)
      : networks_(networks), input_weight_(input_weight), plan_(plan), outputs_(outputs) {}

  Tensor Outputs(const Tensor& weights) const override {
    const Tensor of_real = SliceColumns(weights, 0, plan_.row_of.cols());
    return Cast(Combine(outputs_, of_real, plan_), DType::kF32);
  }

  Tensor Project(const Tensor& x) const override {
    const Plan plan = EveryPair(x.device(), x.rows(), plan_.row_of.cols());
    const Exchange exchange(plan);
    const Tensor sent = exchange.Send(
        Dispatch(Cast(input_weight_ ? x * input_weight_ : x, networks_.dtype()), plan));
    return exchange.Return(networks_.Project(sent, exchange.arrivals()));
  }

 private:
  const FeedForward& networks_;
  const Tensor& input_weight_;
  const Plan& plan_;
  const Tensor& outputs_;
};

}  // namespace

std::unique_ptr<Router> MoeLayer::NewRouter(const MoeConfig& config, int64_t vocab_size,
                                            const Scope& scope) {
  const Scope own = scope.Child("moe.router").As(Role::kRouter);
  RouterSetup setup = {config, config.model_width, vocab_size, config.router_init_std,
                       config.router->Free()};
  setup.experts += setup.free.count();
  if (!setup.offered.empty()) setup.offered.resize(setup.experts, 1);
  std::unique_ptr<Router> router = config.router->NewRouter(setup, own);
  router->set_type(config.router.type());
  router->set_frozen(own.Frozen());
  if (!setup.offered.empty()) {
    router->set_offered(Tensor::FromFloats(scope.device(), {setup.experts}, setup.offered));
  }
  return router;
}

MoeLayer::MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, InitStd init_std,
                   const Scope& scope)
    : layer_(layer),
      router_(NewRouter(config, vocab_size, scope)),
      experts_(config.ExpertShape(), init_std, scope.Child("moe.experts")) {
  const auto norms_of = [&](const std::string& name) -> Norms {
    if (!config.separate_norms) return {};
    const Scope own = scope.Child("moe").As(Role::kNorm);
    return {own.Parameter(name + "_norm", {config.model_width}, Constant(1)),
            own.Parameter(name + "_post_norm", {config.model_width}, Constant(1)),
            static_cast<float>(config.model_norm_eps)};
  };
  expert_norms_ = norms_of("experts");
  if (config.shared_width == 0) return;
  shared_norms_ = norms_of("shared");
  const Scope moe = scope.Child("moe").As(Role::kFeedForward);
  shared_.emplace(config.SharedShape(), init_std, moe.Child("shared"));
  if (config.shared_gate) {
    shared_gate_ = moe.Parameter("shared_gate", {1, config.model_width}, Normal(init_std.inner));
  }
}

Tensor MoeLayer::Forward(const Tensor& rows, const Sequences& sequences, RouteDriver& driver,
                         Dropout dropout) const {
  const Tensor x = sequences.Strip(rows);
  const Routing routing = driver.Route(layer_, *router_, x, sequences);
  const Exchange& exchange = routing.exchange;
  const auto send = [&](const Tensor& tokens) {
    return exchange.Send(Dispatch(tokens, routing.plan));
  };
  if (dropout.keys) dropout.keys = send(dropout.keys);
  const Tensor outputs = exchange.Return(
      experts_.Forward(send(expert_norms_.Enter(x)), &exchange.arrivals(), dropout));
  Tensor y = Combine(outputs, driver.WeightsToUse(*router_, routing), routing.plan);
  driver.AfterExperts(*router_, routing,
                      ExpertsOfPass(experts_, expert_norms_.before, routing.plan, outputs));
  if (routing.identity_weights) {
    y = y + Combine(x, routing.identity_weights, EveryPair(x.device(), x.rows(), /*experts=*/1));
  }
  y = expert_norms_.Leave(y);
  return sequences.Pad(shared_ ? y + shared_norms_.Leave(Shared(*shared_, shared_norms_.Enter(x)))
                               : y);
}

Tensor MoeLayer::RunExpert(int64_t expert, const Tensor& x) const {
  const int64_t count = router_->setup().real_experts();
  std::vector<float> mask(x.rows() * count);
  for (int64_t t = 0; t < x.rows(); ++t) mask[t * count + expert] = 1;
  const Plan plan = BuildPlan(Tensor::FromFloats(x.device(), {x.rows(), count}, mask), x.rows());
  const Exchange exchange(plan);
  // With one expert, the plan's rows are the tokens in their order.
  const Tensor sent = exchange.Send(Cast(expert_norms_.Enter(x), experts_.dtype()));
  return Cast(exchange.Return(experts_.Forward(sent, &exchange.arrivals())), DType::kF32);
}

Tensor MoeLayer::Norms::Enter(const Tensor& x) const { return before ? Scaled(x, before) : x; }
Tensor MoeLayer::Norms::Leave(const Tensor& y) const { return after ? RmsNorm(y, after, eps) : y; }

Tensor MoeLayer::Shared(const FeedForward& experts, const Tensor& x) const {
  Tensor y = experts.Forward(x);
  if (!shared_gate_) return y;
  const Tensor share = Sigmoid(Linear(Cast(x, DType::kF32), shared_gate_));
  return Cast(Cast(y, DType::kF32) * share, x.dtype());
}

}  // namespace starmoe
