#pragma once

#include <algorithm>
#include <optional>

#include "layers/blocks/feed_forward.h"
#include "routing/core/route_driver.h"
#include "routing/routers/registry.h"

namespace starmoe {

inline constexpr int64_t kMostWidth = 1 << 20;
inline constexpr double kMostDropout = 0.99;

// The `model.moe` section. If layers differ in `experts` or `top_k`, those two hold the largest,
// and OfLayer gives a layer's own.
struct MoeConfig : RoutingConfig {
  enum class FromDense { kCopy, kSplit };

  // The model sets these before Describe, for the defaults that depend on them.
  int64_t model_layers = 0;
  int64_t model_width = 0;
  int64_t model_ffn_width = 0;
  double model_init_std = 0;
  double model_norm_eps = 0;
  Activation activation;

  std::vector<int64_t> layers;
  std::vector<int64_t> experts_by_layer, top_k_by_layer;  // Each is empty if all layers agree.
  std::vector<std::string> leave_out;                     // Each is EXPERT or LAYER:EXPERT.
  int64_t expert_width = 0;
  int64_t shared_width = 0;
  bool shared_gate = false;
  bool separate_norms = false;
  FromDense from_dense = FromDense::kCopy;
  double expert_dropout = 0;
  double router_init_std = 0;
  RouterChoice router;

  void Describe(Fields& f);

  bool Has(int64_t layer) const { return std::ranges::binary_search(layers, layer); }
  bool IsUniform() const { return experts_by_layer.empty() && top_k_by_layer.empty(); }
  MoeConfig OfLayer(int64_t layer) const;

  // The first is the router's word. The second tries copies of the first layers' routers too: with
  // random weights, and with the values of a model's `trained` tensors if those are given.
  bool ClaimsCausality() const { return layers.empty() || router->IsCausal(); }
  bool ProvesCausal(int64_t vocab_size, std::span<const Parameters::Member> trained = {}) const;

  // The largest number that divides every layer's count of experts.
  int64_t CommonDivisor() const;

  // These four are meant for the result of OfLayer.
  FeedForwardShape ExpertShape() const { return {activation, model_width, expert_width, experts}; }
  FeedForwardShape SharedShape() const { return {activation, model_width, shared_width}; }
  int64_t WeightsPerToken() const;  // The weights that multiply one token.
  int64_t IdleParameters() const;   // The parameters of the experts that a token does not visit.

 private:
  void DescribeCounts(Fields& f);
  void DescribeLeftOut(Fields& f);
};

// Computes every (token, expert) pair that the router selects, however uneven the load. Padding
// reaches no expert or router. Copies share the router and the tensors.
class MoeLayer {
 public:
  // `config` is this layer's own, and `scope` is its block's.
  MoeLayer(int64_t layer, const MoeConfig& config, int64_t vocab_size, InitStd init_std,
           const Scope& scope);

  // Builds only the router of such a layer.
  static std::unique_ptr<Router> NewRouter(const MoeConfig& config, int64_t vocab_size,
                                           const Scope& scope);

  // `dropout` acts on the experts' inner values. A token has one mask for all its experts.
  Tensor Forward(const Tensor& rows, const Sequences& sequences, RouteDriver& driver,
                 Dropout dropout = {}) const;

  Router& router() const { return *router_; }

  // Gives the unweighted fp32 [T,D] output of one expert for the fp32 x[T,D]. See Model::RunExpert.
  Tensor RunExpert(int64_t expert, const Tensor& x) const;

 private:
  // With separate_norms, the layer's input is normalised without a weight. The routed and the
  // shared experts then each have their own weight for it, and a norm of their sum.
  struct Norms {
    Tensor before, after;  // Otherwise both are empty.
    float eps = 0;

    Tensor Enter(const Tensor& x) const;
    Tensor Leave(const Tensor& y) const;
  };

  Tensor Shared(const FeedForward& experts, const Tensor& x) const;

  int64_t layer_;
  std::shared_ptr<Router> router_;
  FeedForward experts_;
  Norms expert_norms_, shared_norms_;
  std::optional<FeedForward> shared_;
  Tensor shared_gate_;  // [1,D]; may be empty.
};

}  // namespace starmoe
