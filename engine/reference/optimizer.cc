#include <algorithm>
#include <cmath>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class Optimizers final : public OptimizerKernels {
  void AddSquares(View x, View total) override { Set(total, 0, 0, Dot(x, 0, x, 0), Write::kAdd); }

  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    const double norm = std::sqrt(Get(squares, 0, 0));
    if (!std::isfinite(norm)) return;
    const double scale = step.clip_norm > 0 ? std::min(1.0, step.clip_norm / (norm + 1e-6)) : 1;
    for (int64_t i = 0; i < weight.cols; ++i) {
      const double g = Get(gradient, 0, i) * scale;
      const double m = step.beta1 * Get(mean, 0, i) + step.one_minus_beta1 * g;
      const double v = step.beta2 * Get(variance, 0, i) + step.one_minus_beta2 * g * g;
      const double w = Get(weight, 0, i) * step.decay -
                       step.step_size * m / (std::sqrt(v) * step.variance_scale + step.eps);
      Set(mean, 0, i, m);
      Set(variance, 0, i, v);
      Set(weight, 0, i, w);
      if (rounded) Set(rounded, 0, i, w);
    }
  }
};

}  // namespace

std::unique_ptr<OptimizerKernels> NewOptimizerKernels() { return std::make_unique<Optimizers>(); }

}  // namespace starmoe::reference
