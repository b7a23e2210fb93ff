#include "recipes/selftest/tried_router.h"

#include <cmath>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router_call.h"

namespace starmoe {
namespace {

// Experts whose outputs and weights are random, and the same in each pass of a step.
class RandomExperts final : public LayerExperts {
 public:
  explicit RandomExperts(const Routing& routing) : routing_(routing) {}

  Tensor Outputs(const Tensor& weights) const override {
    const Tensor& mask = routing_.selection.mask;
    return MatMul(weights * mask, Draw("outputs", mask.cols()));
  }

  Tensor Project(const Tensor& x) const override {
    std::vector<Tensor> answers(routing_.plan.row_of.cols());
    for (size_t e = 0; e < answers.size(); ++e) answers[e] = Linear(x, Draw(std::to_string(e), 8));
    return Concatenate(answers, 0);
  }

 private:
  Tensor Draw(const std::string& name, int64_t rows) const {
    const Tokens& tokens = routing_.tokens;
    return tokens.DrawForStep("expert " + name, Distribution::kNormal, rows, tokens.x.cols());
  }

  const Routing& routing_;
};

}  // namespace

TriedRouter::TriedRouter(const ModelConfig& model, Device& device, uint64_t seed)
    : parameters(device, Precision::kFp32) {
  for (const int64_t layer : {0, 1}) {
    layers.push_back(MoeLayer::NewRouter(model.moe.OfLayer(model.moe.layers[0]), model.vocab_size,
                                         Scope(parameters).Layer(layer)));
  }
  parameters.Allocate(Parameters::Use::kTraining);
  parameters.Initialize(seed);
  ScatterWeights(parameters, seed);
}

Tokens TriedRouter::Batch(uint64_t seed, int64_t padding) const {
  TrialBatch batch(layers[0]->setup(), kSequences, kLength, seed);
  const Mesh& mesh = parameters.device().mesh();
  const auto keep_own = [&](auto& all) {
    const auto each = std::ssize(all) / mesh.ranks;
    all = {all.begin() + mesh.rank * each, all.begin() + (mesh.rank + 1) * each};
  };
  keep_own(batch.ids);
  keep_own(batch.x);
  return batch.On(parameters.device(), padding);
}

TriedRouter::Routings TriedRouter::Begin(int64_t step, const Tokens& tokens) {
  const Mesh& mesh = parameters.device().mesh();
  step_ = std::make_unique<RouteStep>(/*seed=*/0, step, /*reported=*/true);
  driver_ = std::make_unique<RouteDriver>(
      *step_, step * kSequences + mesh.rank * kSequences / mesh.ranks, /*share=*/1);
  return Again(tokens);
}

TriedRouter::Routings TriedRouter::Again(const Tokens& tokens) {
  Routings routings;
  for (const auto& router : layers)
    routings.push_back(driver_->Route(std::ssize(routings), *router, tokens.x, tokens.sequences));
  return routings;
}

Tensor TriedRouter::Losses(const Routings& routings) const {
  std::vector<Tensor> losses = {Tensor::Full(parameters.device(), {}, 0)};
  for (const Routing& routing : routings) {
    const int64_t layer = routing.tokens.layer;
    const Router& router = *layers[layer];
    losses.push_back(STARMOE_ROUTER_CALL(router, layer, Loss, routing, step_->SoFar(layer)));
    losses.push_back(
        STARMOE_ROUTER_CALL(router, layer, ExpertLoss, routing, RandomExperts(routing)));
    if (!router.HasHindsight()) continue;
    const Tensor& mask = routing.selection.mask;
    const Tensor slopes = mask * routing.tokens.Draw("slopes", Distribution::kNormal, mask.cols());
    losses.push_back(STARMOE_ROUTER_CALL(router, layer, HindsightLoss, routing, slopes));
  }
  std::erase_if(losses, std::logical_not());
  return Concatenate(losses, 1);
}

NamedValues TriedRouter::Outputs(const Routings& routings) const {
  const auto of_layers = [&](const auto& part) {
    return Concatenate({part(routings[0]), part(routings[1])}, 1).ToFloats();
  };
  return {{"the scores", of_layers([](const Routing& r) { return r.scores; })},
          {"the selection", of_layers([](const Routing& r) { return r.selection.mask; })},
          {"the weights", of_layers([](const Routing& r) { return r.weights * r.selection.mask; })},
          {"the loss", Losses(routings).ToFloats()}};
}

NamedValues TriedRouter::Tensors() const {
  NamedValues tensors;
  for (const auto& member : parameters.declared())
    tensors[member.info.name] = member.value.ToFloats();
  return tensors;
}

NamedValues TriedRouter::Train(int64_t first, int64_t last, int64_t padding) {
  NamedValues values;
  for (int64_t step = first; step <= last; ++step) {
    values = Outputs(Begin(step, Batch(step, padding)));
    step_->UpdateRouters();
    Metrics unused;
    step_->Report(unused);
  }
  values.merge(Tensors());
  return values;
}

double ScaledError(std::span<const float> a, std::span<const float> b, double share, double slack) {
  double gap = 0, of_a = 0, of_b = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    gap += std::pow(double{a[i]} - b[i], 2);
    of_a += std::pow(a[i], 2);
    of_b += std::pow(b[i], 2);
  }
  if (gap == 0) return 0;
  const double error = std::sqrt(gap) / (share * std::sqrt(std::max(of_a, of_b)) + slack);
  return std::isnan(error) ? HUGE_VAL : error;
}

}  // namespace starmoe
