#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "routing/core/route_log.h"
#include "routing/core/router.h"

namespace starmoe {

// What the routers see over the micro-batches of one optimizer step, on all ranks. It is the only
// caller of their updates.
class RouteStep {
 public:
  // `step` counts from 1. Only a step that is to be reported pays for measuring.
  RouteStep(uint64_t seed, int64_t step, bool reported, int64_t epoch_steps = 0,
            SchedulePoint schedule = {});

  uint64_t seed() const { return seed_; }
  int64_t step() const { return empty_.step; }

  // The driver calls these once for each layer and micro-batch. `all_tokens` counts every rank's.
  void BeforeRouting(Router& router, const Tokens& tokens, int64_t all_tokens) const;
  Totals AfterRouting(Router& router, const Routing& routing, int64_t all_tokens);
  const Totals& SoFar(int64_t layer) const { return layers_.at(layer).totals; }

  // Runs after the optimizer has stepped.
  void UpdateRouters() const;

  void Report(Metrics& metrics) const;

 private:
  struct Layer {
    Router* router;
    Totals totals;
  };

  Totals Over(int64_t all_tokens, Sums own) const;  // Adds up the ranks' sums.

  uint64_t seed_;
  Totals empty_;  // The step and its schedule, without sums.
  std::map<int64_t, Layer> layers_;
  std::optional<RouteLog> log_;
};

}  // namespace starmoe
