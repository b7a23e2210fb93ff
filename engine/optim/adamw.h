#pragma once

#include "engine/optim/optimizer.h"

namespace starmoe {

// torch.optim.AdamW after torch.nn.utils.clip_grad_norm_. Its optimizer updates every bucket but
// those of whole matrices, which a derived rule asks for and updates itself.
struct AdamWRule : UpdateRule {
  std::vector<double> betas = {0.9, 0.95};
  double eps = 1e-8;

  void Describe(Fields& f) override;
  std::unique_ptr<Optimizer> NewOptimizer(const OptimizerConfig& config,
                                          const Parameters& parameters) const override;
};

}  // namespace starmoe
