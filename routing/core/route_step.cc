#include "routing/core/route_step.h"

#include "engine/tensor/tape.h"

namespace starmoe {

RouteStep::RouteStep(uint64_t seed, int64_t step, bool reported, int64_t epoch_steps)
    : seed_(seed), step_(step), epoch_steps_(epoch_steps) {
  if (reported) log_.emplace(step);
}

void RouteStep::BeforeRouting(Router& router, const Tokens& tokens, int64_t all_tokens) const {
  const NoTape no_tape;
  for (int64_t i = 0; i < router.UpdatesBeforeRouting(); ++i) {
    router.UpdateBeforeRouting(
        Totals{step_, all_tokens, router.ObserveInputs(tokens)}.OverAllRanks());
  }
}

Totals RouteStep::AfterRouting(Router& router, const Routing& routing, int64_t all_tokens) {
  const NoTape no_tape;
  const Layer fresh{&router, {.step = step_, .epoch_steps = epoch_steps_}};
  Layer& layer = layers_.try_emplace(routing.tokens.layer, fresh).first->second;
  Totals observed = Totals{step_, all_tokens, router.Observe(routing)}.OverAllRanks();
  layer.totals.Add(observed.sums, all_tokens);
  if (log_) log_->Add(router, routing, all_tokens);
  return observed;
}

void RouteStep::UpdateRouters() const {
  const NoTape no_tape;
  Totals model{.step = step_, .epoch_steps = epoch_steps_};
  for (const auto& [index, layer] : layers_) {
    // Sums by expert cannot be added over layers that have different numbers of experts.
    Sums alike = layer.totals.sums;
    std::erase_if(alike, [&](const auto& sum) {
      return std::ranges::any_of(layers_, [&](const auto& other) {
        const Sums& sums = other.second.totals.sums;
        return sums.contains(sum.first) && sums.at(sum.first).shape() != sum.second.shape();
      });
    });
    model.Add(alike, layer.totals.tokens);
  }
  for (const auto& [index, layer] : layers_) layer.router->UpdateAfterStep(layer.totals, model);
}

void RouteStep::Report(Metrics& metrics) const {
  if (log_) log_->Report(metrics);
}

}  // namespace starmoe
