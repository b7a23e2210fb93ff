#pragma once

#include "routing/core/router.h"

namespace starmoe {

struct TopKConfig : RouterConfig {
  bool normalize_weights = false;

  void Describe(Fields& f) override;
  void Advise(int64_t top_k) const override;
};

// Sends each token to the k experts with the highest logits, weighted by their softmax. A subclass
// says what the logits are.
class TopKRouter : public Router {
 public:
  TopKRouter(const TopKConfig& config, const RouterSetup& setup)
      : normalize_weights_(config.normalize_weights), setup_(setup) {}

  Selection Select(const Tensor& scores) const override;
  Tensor Weigh(const Tensor& scores, const Selection& selection) const override;
  Tensor Loss(const Routing& routing) const override;

 private:
  bool normalize_weights_;
  RouterSetup setup_;
};

}  // namespace starmoe
