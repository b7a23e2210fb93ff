#pragma once

#include <span>
#include <vector>

#include "routing/core/route_driver.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe {

// One layer's routing of one pass, copied from the device.
class HostRouting {
 public:
  explicit HostRouting(const Routing& routing)
      : experts_(routing.scores.cols()),
        scores_(routing.scores.ToFloats()),
        mask_(routing.selection.mask.ToFloats()),
        weights_(routing.weights.ToFloats()) {}

  int64_t tokens() const { return std::ssize(scores_) / experts_; }
  std::span<const float> Scores(int64_t token) const { return Row(scores_, token); }
  geometry::Route RouteOf(int64_t token) const {
    return geometry::Route::Of(Scores(token), Row(mask_, token), Row(weights_, token));
  }

 private:
  std::span<const float> Row(const std::vector<float>& matrix, int64_t token) const {
    return std::span(matrix).subspan(token * experts_, experts_);
  }

  int64_t experts_;
  std::vector<float> scores_, mask_, weights_;
};

}  // namespace starmoe
