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

  // Routes as in evaluation, but routers first adapt to all ranks' batches, unless `rate` is 0.
  // `contributes` is false in an idle pass, which a rank makes since others need its experts.
  static RouteDriver ForAdaptation(double rate, bool contributes);

  // Routes as in evaluation, and shows `watcher` each layer's input x[T,D], in fp32, and routing.
  using Watcher = std::function<void(const Tensor& x, const Routing& routing)>;
  static RouteDriver ForWatching(Watcher watcher);
  void Watch(Watcher watcher) { watcher_ = std::move(watcher); }

  // In evaluation, makes the given layers use these routes and weights, not their routers'.
  struct Frozen {
    Selection selection;
    Tensor weights;
    Tensor identity_weights = {};
  };
  void Freeze(std::map<int64_t, Frozen> routes) { frozen_ = std::move(routes); }

  // An interceptor sees each selection of a first pass, and sees it again once the capacity limit
  // has cut it. What it returns replaces the selection.
  using Interceptor = std::function<Selection(const Selection&)>;

  // Routes the training micro-batch that starts at `first_sample` and is `share` of the step.
  RouteDriver(RouteStep& step, int64_t first_sample, double share, Interceptor interceptor = {})
      : purpose_(Purpose::kTraining),
        interceptor_(std::move(interceptor)),
        step_(&step),
        first_sample_(first_sample),
        share_(share) {}

  // Where is_recorded[T,E] is 1, a layer's selection follows mask[T,E]. Its router still weighs it.
  struct Recorded {
    Selection selection;
    Tensor is_recorded;
  };
  void Follow(std::map<int64_t, Recorded> routes) { recorded_ = std::move(routes); }

  bool is_idle() const { return !contributes_; }

  // Routes one layer's tokens x[T,D], which must have no padding.
  Routing Route(int64_t layer, Router& router, const Tensor& x, const Sequences& sequences);

  // A layer then makes these two calls. The first returns the weights that it must use, whose
  // slopes go to the router's HindsightLoss. The second adds the router's ExpertLoss.
  Tensor WeightsToUse(const Router& router, const Routing& routing) const;
  void AfterExperts(const Router& router, const Routing& routing, const LayerExperts& experts);

  // The auxiliary losses of the layers so far, before `share` is applied; empty if there are none.
  const Tensor& aux_loss() const { return aux_loss_; }

  // These count over the layers routed so far, without free experts. SelectedPairs waits for the
  // device.
  double SelectedPairs() const;
  double RoutedTokens() const;

  // Outside training, frees what it keeps of the layers so far, which it then no longer counts.
  void Forget();

  struct Choice {
    Selection selection;
    Plan plan;
    Exchange exchange;
    Totals observed;
    int64_t passes = 0;
  };

  const std::map<int64_t, Choice>& choices() const { return choices_; }

 private:
  explicit RouteDriver(Purpose purpose) : purpose_(purpose) {}

  void Adapt(Router& router, const Tokens& tokens) const;
  Tensor Carry(const Router& router, Tokens tokens);
  Choice Choose(const Router& router, const Tensor& scores, const Tokens& tokens) const;
  void AddLoss(int64_t layer, const Tensor& loss);

  Purpose purpose_;
  double adaptation_rate_ = 0;
  bool contributes_ = true;
  Watcher watcher_;
  Interceptor interceptor_;
  std::map<int64_t, Frozen> frozen_;
  std::map<int64_t, Recorded> recorded_;
  std::map<int64_t, Tensor> carried_;  // What each layer handed on, with a gradient of its own.
  RouteStep* step_ = nullptr;
  int64_t first_sample_ = 0;
  double share_ = 0;
  int64_t all_tokens_ = 0;  // The tokens in this pass, over all ranks.
  std::map<int64_t, Choice> choices_;
  Tensor aux_loss_;
};

}  // namespace starmoe
