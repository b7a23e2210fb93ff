#pragma once

#include "engine/ops/linear.h"
#include "engine/ops/pointwise.h"
#include "engine/params/parameters.h"

namespace starmoe {

// down(silu(gate x) * up x)
class FeedForward {
 public:
  FeedForward(int64_t width, int64_t inner_width, double init_std, const Scope& scope)
      : gate_up_(scope.Weight("gate_up", {2 * inner_width, width}, Normal(init_std))),
        down_(scope.Weight("down", {width, inner_width}, Normal(init_std))) {}

  Tensor Forward(const Tensor& x) const { return Linear(SwiGlu(Linear(x, gate_up_)), down_); }

 private:
  Tensor gate_up_, down_;
};

}  // namespace starmoe
