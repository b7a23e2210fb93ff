#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class Losses final : public LossKernels {
  void CrossEntropy(View logits, float cap, View targets, float gradient_scale,
                    View losses) override {
    for (int64_t t = 0; t < logits.rows; ++t) {
      const int64_t target = Index(targets, 0, t);
      std::vector<double> row = RowOf(logits, t);
      for (double& logit : row) logit = cap > 0 ? cap * std::tanh(logit / cap) : logit;
      const double normalizer = LogSumExp(row);
      Set(losses, 0, t, target == -1 ? 0 : normalizer - row[target]);
      if (gradient_scale == 0) continue;
      Define(logits.Rows(t, 1), [&](int64_t, int64_t j) {
        const double slope = cap > 0 ? 1 - std::pow(row[j] / cap, 2) : 1;
        return target == -1
                   ? 0
                   : gradient_scale * slope * (std::exp(row[j] - normalizer) - (j == target));
      });
    }
  }
};

}  // namespace

std::unique_ptr<LossKernels> NewLossKernels() { return std::make_unique<Losses>(); }

}  // namespace starmoe::reference
