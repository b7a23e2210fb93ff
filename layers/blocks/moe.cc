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
  f.Add("experts", experts, "Routed experts in each such layer.").Between(1, 1 << 14);
  f.Add("top_k", top_k, "Experts for each token. Default: 2, or 1 with a single expert.")
      .AtLeast(1)
      .Otherwise(std::min<int64_t>(2, experts));
  f.Require(top_k <= experts, "top_k", "({}) cannot exceed model.moe.experts ({})", top_k, experts);
  f.Add("expert_width", expert_width, "An expert's inner width. Default: twice the model's width.")
      .Between(1, kMostWidth)
      .Otherwise(2 * model_width);
  f.Add("shared_width", shared_width, "The total inner width of experts that see every token.")
      .Between(0, kMostWidth);
  losses.Describe(f);
  f.Section("router", router);
}

MoeLayer::MoeLayer(int64_t layer, const MoeConfig& config, double init_std, const Scope& scope)
    : layer_(layer) {
  const int64_t experts = config.experts, width = config.model_width, inner = config.expert_width;
  router_ = config.router->NewRouter({width, experts, config.top_k, init_std, config.losses},
                                     scope.Child("router"));
  gate_up_ = scope.Weight("experts.gate_up", {experts, 2 * inner, width}, Normal(init_std));
  down_ = scope.Weight("experts.down", {experts, width, inner}, Normal(init_std));
  if (config.shared_width > 0) {
    shared_.emplace(width, config.shared_width, init_std, scope.Child("shared"));
  }
}

Tensor MoeLayer::Forward(const Tensor& x, RouteDriver& driver) const {
  const Routing routing = driver.Route(layer_, *router_, x);
  const Plan& plan = routing.plan;
  const Tensor inner = SwiGlu(GroupedLinear(Dispatch(x, plan), gate_up_, plan));
  const Tensor y = Combine(GroupedLinear(inner, down_, plan), routing.weights, plan);
  return shared_ ? y + shared_->Forward(x) : y;
}

}  // namespace starmoe
