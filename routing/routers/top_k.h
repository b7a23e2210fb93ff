#pragma once

#include "routing/core/router.h"

namespace starmoe {

struct TopKOptions {
  enum class Score { kSoftmax, kSigmoid };

  Score score = Score::kSoftmax;
  bool normalize_weights = false;
  bool straight_through = false;
  double weight_scale = 1;
  double bias_rate = 0;
  bool quantile_balancing = false;
  bool fixed_bias = false;
  int64_t groups = 1;
  int64_t top_groups = 1;
  int64_t group_top = 0;
  bool logit_bias = false;
  bool input_scale = false;
  bool expert_scale = false;
  double jitter = 0;
  double noise = 0;
  FreeExperts free;
  double orthogonality_weight = 0;
  double erc_weight = 0;
  double erc_alpha = 1;

  bool HasBias() const { return bias_rate > 0 || quantile_balancing || fixed_bias; }
  bool IsGrouped() const { return top_groups < groups; }
};

// The keys that all top-k routers share. A subclass that overrides a method must also call it.
struct TopKConfig : RouterConfig, TopKOptions {
  void Describe(Fields& f) override;
  void Check(const RoutingConfig& layer, int64_t width, Fields& f) const override;
  void Advise(const RoutingConfig& layer) const override;
  SoftmaxTopK AsSoftmaxTopK() const override;
  FreeExperts Free() const override { return free; }
  int64_t ExpertGroups() const override { return groups; }
};

// The config of a TopKRouter that selects in its own way. It keeps the softmax weights and the
// balance losses, but has none of the options.
struct OwnSelectionConfig : RouterConfig {
  void Check(const RoutingConfig& layer, int64_t width, Fields& f) const override;
  void Advise(const RoutingConfig&) const override {}
};

// Sends each token to the k experts with the highest logits. A subclass says what the logits are,
// and gets the options above and the balance losses. One that overrides Input, a loss, Observe or
// UpdateAfterStep must call this class's too.
class TopKRouter : public Router {
 public:
  TopKRouter(const TopKOptions& options, const RouterSetup& setup, const Scope& scope);

  virtual Tensor Logits(const Tensor& x) const = 0;  // [T,D] -> [T,E]

  Tensor Input(const Tokens& tokens) const override;
  Tensor Score(const Tokens& tokens) const override;
  Selection Select(const Tensor& scores, const Tokens& tokens) const override;
  Tensor Weigh(const Tensor& scores, const Selection& selection) const override;
  Tensor ExpertDistribution(const Tensor& scores) const final;
  Tensor Loss(const Routing& routing, const Totals& so_far) const override;
  Tensor ExpertLoss(const Routing& routing, const LayerExperts& experts) const override;
  Sums Observe(const Routing& routing) const override;
  void UpdateAfterStep(const Totals& layer, const Totals& model) override;

 protected:
  bool has_jitter() const { return options_.jitter > 0; }

 private:
  bool FusesSelection(const Tensor& scores) const;
  double SwitchScale(int64_t tokens, int64_t counted_tokens) const;
  Tensor Merits(const Tensor& scores) const;
  Tensor GateFor(const char* key) const;
  Tensor Gates(const Tensor& logits, const Tensor& mask) const;
  Tensor GateNoise(const Tokens& tokens) const;
  Tensor Affinities(const Tensor& logits) const;
  Tensor LogAffinities(const Tensor& logits) const;
  Tensor WithinBestGroups(const Tensor& affinities) const;
  Tensor PlainTopK(const Routing& routing) const;
  Tensor WeightedBalanceLoss(const Routing& routing, const Totals& so_far) const;
  Tensor BalanceLoss(const Routing& routing, const Totals& so_far) const;

  TopKOptions options_;
  // Each of these is empty unless the options ask for it.
  Tensor bias_, logit_bias_, expert_scale_;  // [E]
  Tensor input_scale_;                       // [D]
};

}  // namespace starmoe
