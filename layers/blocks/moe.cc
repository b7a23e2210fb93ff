#include "layers/blocks/moe.h"

#include <algorithm>
#include <numeric>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"

namespace starmoe {

void MoeConfig::Describe(Fields& f) {
  std::vector<int64_t> all(model_layers);
  std::iota(all.begin(), all.end(), 0);
  f.Add("layers", layers, "The layers with experts, from 0; [] makes a dense model. Default: all.")
      .Otherwise(all);
  std::ranges::sort(layers);
  f.Require(std::ranges::includes(all, layers), "layers", "must list different layers from 0 to {}",
            model_layers - 1);
  DescribeRouting(f);
  if (ExpertShape().gated()) {
    f.Add("expert_width", expert_width,
          "An expert's inner width. Default: twice the model's width.")
        .Between(1, kMostWidth)
        .Otherwise(2 * model_width);
  } else {
    f.Choice("from_dense", from_dense, {"copy", "split"},
             "Whether an expert starts as a copy of init_from's dense layer, or as a part of it.");
    const bool splits = from_dense == FromDense::kSplit;
    f.Require(!splits || model_ffn_width % experts == 0, "experts",
              "({}) must divide model.ffn_width ({}) to split it", experts, model_ffn_width);
    f.Add("expert_width", expert_width, "An expert's inner width. Default: ffn_width, or its part.")
        .Between(1, kMostWidth)
        .Otherwise(splits ? model_ffn_width / experts : model_ffn_width);
    f.Add("expert_dropout", expert_dropout,
          "Of the experts' inner values: for BERT before GELU, for ViT after it. A token has one "
          "mask for all its experts.")
        .Between(0, kMostDropout);
  }
  f.Add("shared_width", shared_width, "The total inner width of experts that see every token.")
      .Between(0, kMostWidth);
  f.Add("shared_gate", shared_gate,
        "Weigh the shared experts by a sigmoid of the token, as Qwen2-MoE does.");
  f.Section("router", router);
  router->Check(*this, model_width, f);
}

MoeLayer::MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, double init_std,
                   const Scope& scope)
    : layer_(layer),
      router_(config.router->NewRouter({config, config.model_width, vocab_size, init_std},
                                       scope.Child("router"))),
      experts_(config.ExpertShape(), init_std, scope.Child("experts")) {
  if (config.shared_width == 0) return;
  shared_.emplace(config.SharedShape(), init_std, scope.Child("shared"));
  if (config.shared_gate) {
    shared_gate_ = scope.Parameter("shared_gate", {1, config.model_width}, Normal(init_std));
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
  const Tensor y =
      Combine(exchange.Return(experts_.Forward(send(x), &exchange.arrivals(), dropout)),
              routing.weights, routing.plan);
  return sequences.Pad(shared_ ? y + Shared(*shared_, x) : y);
}

Tensor MoeLayer::Shared(const FeedForward& experts, const Tensor& x) const {
  Tensor y = experts.Forward(x);
  if (!shared_gate_) return y;
  const Tensor share = Sigmoid(Linear(Cast(x, DType::kF32), shared_gate_));
  return Cast(Cast(y, DType::kF32) * share, x.dtype());
}

}  // namespace starmoe
