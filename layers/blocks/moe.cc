#include "layers/blocks/moe.h"

#include <algorithm>
#include <numeric>

#include "engine/ops/math.h"

namespace starmoe {

void MoeConfig::Describe(Fields& f) {
  std::vector<int64_t> all(model_layers);
  std::iota(all.begin(), all.end(), 0);
  f.Add("layers", layers, "The layers with experts, from 0; the rest are dense. Default: all.")
      .Otherwise(all);
  std::ranges::sort(layers);
  f.Require(std::ranges::includes(all, layers), "layers", "must list different layers from 0 to {}",
            model_layers - 1);
  DescribeRouting(f);
  f.Add("expert_width", expert_width, "An expert's inner width. Default: twice the model's width.")
      .Between(1, kMostWidth)
      .Otherwise(2 * model_width);
  f.Add("shared_width", shared_width, "The total inner width of experts that see every token.")
      .Between(0, kMostWidth);
  f.Add("shared_gate", shared_gate, "Weigh those by a sigmoid of the token, as Qwen2-MoE does.");
  f.Section("router", router);
  router->Check(*this, model_width, f);
}

MoeLayer::MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, double init_std,
                   const Scope& scope)
    : layer_(layer) {
  const int64_t experts = config.experts, width = config.model_width, inner = config.expert_width;
  router_ = config.router->NewRouter({config, width, vocab_size, init_std}, scope.Child("router"));
  gate_up_ = scope.ExpertWeights("experts.gate_up", {experts, 2 * inner, width}, Normal(init_std));
  down_ = scope.ExpertWeights("experts.down", {experts, width, inner}, Normal(init_std));
  if (config.shared_width > 0) {
    shared_.emplace(width, config.shared_width, init_std, scope.Child("shared"));
    if (config.shared_gate)
      shared_gate_ = scope.Parameter("shared_gate", {1, width}, Normal(init_std));
  }
}

Tensor MoeLayer::Forward(const Tensor& rows, const Sequences& sequences,
                         RouteDriver& driver) const {
  const Tensor x = sequences.Strip(rows);
  const Routing routing = driver.Route(layer_, *router_, x, sequences);
  const Exchange& exchange = routing.exchange;
  const Plan& here = exchange.arrivals();
  const Tensor inner = SwiGlu(
      GroupedLinear(exchange.Send(Dispatch(x, routing.plan)), gate_up_, here), here.used_rows());
  const Tensor y =
      Combine(exchange.Return(GroupedLinear(inner, down_, here)), routing.weights, routing.plan);
  return sequences.Pad(shared_ ? y + Shared(*shared_, x) : y);
}

Tensor MoeLayer::Shared(const FeedForward& experts, const Tensor& x) const {
  Tensor y = experts.Forward(x);
  if (!shared_gate_) return y;
  const Tensor share = Sigmoid(Linear(Cast(x, DType::kF32), shared_gate_));
  return Cast(Cast(y, DType::kF32) * share, x.dtype());
}

}  // namespace starmoe
