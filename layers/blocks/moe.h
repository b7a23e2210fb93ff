#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/blocks/feed_forward.h"
#include "routing/core/route_driver.h"
#include "routing/routers/registry.h"

namespace starmoe {

inline constexpr int64_t kMostWidth = 1 << 20;

struct MoeConfig {
  // Set by the model before Describe, for the defaults that depend on it.
  int64_t model_layers = 0;
  int64_t model_width = 0;

  std::vector<int64_t> layers;
  int64_t experts = 8;
  int64_t top_k = 2;
  int64_t expert_width = 0;
  int64_t shared_width = 0;
  AuxiliaryLosses losses;
  RouterChoice router;

  void Describe(Fields& f);
};

// Dropless: every selected pair is computed, however uneven the load.
class MoeLayer {
 public:
  MoeLayer(int64_t layer, const MoeConfig& config, double init_std, const Scope& scope);

  Tensor Forward(const Tensor& x, RouteDriver& driver) const;

 private:
  int64_t layer_;
  std::unique_ptr<Router> router_;
  Tensor gate_up_;  // [E,2W,D]
  Tensor down_;     // [E,D,W]
  std::optional<FeedForward> shared_;
};

}  // namespace starmoe
