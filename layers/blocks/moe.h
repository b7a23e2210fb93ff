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
inline constexpr double kMostDropout = 0.99;

struct MoeConfig : RoutingConfig {
  enum class FromDense { kCopy, kSplit };

  // Set by the model before Describe, for the defaults that depend on it.
  int64_t model_layers = 0;
  int64_t model_width = 0;
  int64_t model_ffn_width = 0;
  Activation activation = Activation::kSwiGlu;

  std::vector<int64_t> layers;
  int64_t expert_width = 0;
  int64_t shared_width = 0;
  bool shared_gate = false;
  FromDense from_dense = FromDense::kCopy;
  double expert_dropout = 0;
  RouterChoice router;

  void Describe(Fields& f);

  bool Has(int64_t layer) const { return std::ranges::binary_search(layers, layer); }
  FeedForwardShape ExpertShape() const { return {activation, model_width, expert_width, experts}; }
  FeedForwardShape SharedShape() const { return {activation, model_width, shared_width}; }
  bool IsCausal() const { return layers.empty() || router->IsCausal(); }
};

// Computes every pair of the plan, however uneven the load. Padding reaches no expert or router.
class MoeLayer {
 public:
  MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, double init_std,
           const Scope& scope);

  // `dropout` is of the experts' inner values. A token has one mask, whichever experts it visits.
  Tensor Forward(const Tensor& rows, const Sequences& sequences, RouteDriver& driver,
                 Dropout dropout = {}) const;

  Router& router() const { return *router_; }
  const FeedForward& experts() const { return experts_; }

 private:
  Tensor Shared(const FeedForward& experts, const Tensor& x) const;

  int64_t layer_;
  std::unique_ptr<Router> router_;
  FeedForward experts_;
  std::optional<FeedForward> shared_;
  Tensor shared_gate_;  // [1,D]; may be empty.
};

}  // namespace starmoe
