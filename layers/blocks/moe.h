#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "layers/blocks/feed_forward.h"
#include "routing/core/route_driver.h"
#include "routing/routers/registry.h"

namespace starmoe {

inline constexpr int64_t kMostWidth = 1 << 20;

struct MoeConfig : RoutingConfig {
  // Set by the model before Describe, for the defaults that depend on it.
  int64_t model_layers = 0;
  int64_t model_width = 0;

  std::vector<int64_t> layers;
  int64_t expert_width = 0;
  int64_t shared_width = 0;
  bool shared_gate = false;
  RouterChoice router;

  void Describe(Fields& f);

  bool Has(int64_t layer) const { return std::ranges::binary_search(layers, layer); }
  bool IsCausal() const { return layers.empty() || router->IsCausal(); }
};

// Computes every pair of the plan, however uneven the load. Padding reaches no expert or router.
class MoeLayer {
 public:
  MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, double init_std,
           const Scope& scope);

  Tensor Forward(const Tensor& rows, const Sequences& sequences, RouteDriver& driver) const;

  Router& router() const { return *router_; }

 private:
  Tensor Shared(const FeedForward& experts, const Tensor& x) const;

  int64_t layer_;
  std::unique_ptr<Router> router_;
  Tensor gate_up_;  // [E,2W,D], with E this rank's experts.
  Tensor down_;     // [E,D,W]
  std::optional<FeedForward> shared_;
  Tensor shared_gate_;  // [1,D]; may be empty.
};

}  // namespace starmoe
