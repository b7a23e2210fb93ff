#include "routing/core/route_step.h"

#include <set>

#include "engine/tensor/snapshot.h"
#include "engine/tensor/tape.h"
#include "routing/core/router_call.h"

namespace starmoe {

RouteStep::RouteStep(uint64_t seed, int64_t step, bool reported, int64_t epoch_steps,
                     SchedulePoint schedule)
    : seed_(seed), empty_{.step = step, .epoch_steps = epoch_steps, .schedule = schedule} {
  if (reported) log_.emplace(step);
}

Totals RouteStep::Over(int64_t all_tokens, Sums own) const {
  Totals totals = empty_;
  totals.tokens = all_tokens;
  totals.sums = std::move(own);
  return totals.OverAllRanks();
}

void RouteStep::BeforeRouting(Router& router, const Tokens& tokens, int64_t all_tokens) const {
  const NoTape no_tape;
  const Snapshot frozen(router.frozen());
  if (empty_.step == 1 && !layers_.contains(tokens.layer)) {
    Sums first = STARMOE_ROUTER_CALL(router, tokens.layer, ObserveFirstInputs, tokens);
    if (!first.empty()) {
      const Totals totals = Over(all_tokens, std::move(first));
      STARMOE_ROUTER_CALL(router, tokens.layer, UpdateFromFirstInputs, totals);
    }
  }
  for (int64_t i = 0; i < router.UpdatesBeforeRouting(); ++i) {
    const Totals totals =
        Over(all_tokens, STARMOE_ROUTER_CALL(router, tokens.layer, ObserveInputs, tokens));
    STARMOE_ROUTER_CALL(router, tokens.layer, UpdateBeforeRouting, totals);
  }
  frozen.Restore();
}

Totals RouteStep::AfterRouting(Router& router, const Routing& routing, int64_t all_tokens) {
  const NoTape no_tape;
  Layer& layer = layers_.try_emplace(routing.tokens.layer, Layer{&router, empty_}).first->second;
  Totals observed =
      Over(all_tokens, STARMOE_ROUTER_CALL(router, routing.tokens.layer, Observe, routing));
  layer.totals.Add(observed.sums, all_tokens);
  if (log_) log_->Add(router, routing, all_tokens);
  return observed;
}

void RouteStep::UpdateRouters() const {
  const NoTape no_tape;
  // Sums by expert cannot be added over layers that have different numbers of experts.
  std::map<std::string, std::set<Shape>> shapes;
  for (const auto& [index, layer] : layers_) {
    for (const auto& [name, sum] : layer.totals.sums) shapes[name].insert(sum.shape());
  }
  Totals model = empty_;
  for (const auto& [index, layer] : layers_) {
    Sums alike = layer.totals.sums;
    std::erase_if(alike, [&](const auto& sum) { return shapes[sum.first].size() > 1; });
    model.Add(alike, layer.totals.tokens);
  }
  for (const auto& [index, layer] : layers_) {
    const Snapshot frozen(layer.router->frozen());
    STARMOE_ROUTER_CALL(*layer.router, index, UpdateAfterStep, layer.totals, model);
    frozen.Restore();
  }
}

void RouteStep::Report(Metrics& metrics) const {
  const NoTape no_tape;
  if (log_) log_->Report(metrics);
}

}  // namespace starmoe
