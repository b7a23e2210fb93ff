#pragma once

#include <functional>
#include <map>
#include <utility>

#include "routing/core/route_step.h"
#include "routing/core/router.h"

namespace starmoe {

// Runs the routers of one forward pass. A layer that is routed a second time is being recomputed:
// it gets its first selection back, and is neither updated nor counted again.
class RouteDriver {
 public:
  // Outside training router state is frozen, and there is no noise, capacity or auxiliary loss.
  static RouteDriver ForEvaluation() { return RouteDriver(Purpose::kEvaluation); }
  static RouteDriver ForGeneration() { return RouteDriver(Purpose::kGeneration); }

  // As in evaluation, but routers first adapt to the batch on all ranks, unless `rate` is 0. A rank
  // that runs a stand-in, only because others need its experts, does not count it.
  static RouteDriver ForAdaptation(double rate, bool counts);

  // An evaluation that shows each layer's x[T,D], in fp32, and its routing.
  using Watcher = std::function<void(const Tensor& x, const Routing& routing)>;
  static RouteDriver ForWatching(Watcher watcher);

  // An evaluation in which these layers get the given routes and weights, not their routers'.
  struct Frozen {
    Selection selection;
    Tensor weights;
  };
  static RouteDriver ForReplay(std::map<int64_t, Frozen> routes);

  // Sees each selection of a first pass, and again once a capacity has cut it. What it returns is
  // used in its place.
  using Interceptor = std::function<Selection(const Selection&)>;

  // For the micro-batch that starts at `first_sample` of the run, and is `share` of the step.
  RouteDriver(RouteStep& step, int64_t first_sample, double share, Interceptor interceptor = {})
      : purpose_(Purpose::kTraining),
        interceptor_(std::move(interceptor)),
        step_(&step),
        first_sample_(first_sample),
        share_(share) {}

  // x[T,D] has no padding.
  Routing Route(int64_t layer, Router& router, const Tensor& x, const Sequences& sequences);

  // The sum over the layers so far, before the share is applied; empty if there is none.
  const Tensor& aux_loss() const { return aux_loss_; }

  // Summed over the layers so far. The first waits for the device.
  double SelectedPairs() const;
  double RoutedTokens() const;

  struct Choice {
    Selection selection;
    Plan plan;
    Exchange exchange;
    Totals observed;
  };

  const std::map<int64_t, Choice>& choices() const { return choices_; }

 private:
  explicit RouteDriver(Purpose purpose) : purpose_(purpose) {}

  void Adapt(Router& router, const Tokens& tokens) const;

  Purpose purpose_;
  double adaptation_rate_ = 0;
  bool counts_ = true;
  Watcher watcher_;
  Interceptor interceptor_;
  std::map<int64_t, Frozen> frozen_;
  RouteStep* step_ = nullptr;
  int64_t first_sample_ = 0;
  double share_ = 0;
  int64_t all_tokens_ = 0;  // Of every rank's pass.
  std::map<int64_t, Choice> choices_;
  Tensor aux_loss_;
};

}  // namespace starmoe
