#pragma once

#include <map>
#include <optional>

#include "routing/core/route_log.h"
#include "routing/core/router.h"

namespace starmoe {

// Runs the routers of one forward pass, and is the only caller of Router::Update. A layer that is
// routed a second time is being recomputed: it gets its first selection back, and is neither
// updated nor counted again.
class RouteDriver {
 public:
  struct Training {
    int64_t step;
    double loss_weight;  // The micro-batch's share of the step.
    RouteLog* log;       // May be null.
  };

  // For evaluation: router state is frozen and there is no auxiliary loss.
  RouteDriver() = default;
  explicit RouteDriver(const Training& training) : training_(training) {}

  Routing Route(int64_t layer, Router& router, const Tensor& x);

  // The sum over the layers so far, before loss_weight; empty if there is none.
  const Tensor& aux_loss() const { return aux_loss_; }

  struct Choice {
    Selection selection;
    Plan plan;
  };

  const std::map<int64_t, Choice>& choices() const { return choices_; }

 private:
  std::optional<Training> training_;
  std::map<int64_t, Choice> choices_;
  Tensor aux_loss_;
};

}  // namespace starmoe
