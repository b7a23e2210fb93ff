#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class Optimizers final : public OptimizerKernels {
  void AddSquares(View x, View total) override { Set(total, 0, 0, Dot(x, 0, x, 0), Write::kAdd); }

  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    if (!std::isfinite(Get(squares, 0, 0))) return;
    const double scale = ClipScale(step.clip_norm, squares);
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

  void MuonMomentum(const MuonStep& step, View squares, View gradient, View momentum,
                    View direction) override {
    if (!std::isfinite(Get(squares, 0, 0)))
      return Define(direction, [](int64_t, int64_t) { return 0.0; });
    const double scale = ClipScale(step.clip_norm, squares);
    std::vector<double> x(direction.cols);
    for (int64_t r = 0; r < direction.rows; ++r) {
      for (int64_t i = 0; i < direction.cols; ++i) {
        const double share = step.one_minus_momentum * scale * Get(gradient, r, i);
        const double m = step.momentum * Get(momentum, r, i) + share;
        Set(momentum, r, i, m);
        x[i] = step.momentum * m + share;
      }
      const double norm = std::sqrt(Sum(direction.cols, [&](int64_t i) { return x[i] * x[i]; }));
      for (int64_t i = 0; i < direction.cols; ++i) {
        Set(direction, r, i, x[i] / std::max<double>(norm, MuonStep::kLeastNorm));
      }
    }
  }

  void MuonUpdate(const MuonStep& step, View squares, View direction, View weight,
                  View rounded) override {
    if (!std::isfinite(Get(squares, 0, 0))) return;
    const auto updated = [&](int64_t r, int64_t i) {
      return Get(weight, r, i) * step.decay - step.step_size * Get(direction, r, i);
    };
    if (rounded) Define(rounded, updated);
    Define(weight, updated);
  }

  void NewtonSchulzFactor(View gram, View squared) override {
    Define(squared, [&](int64_t r, int64_t i) {
      return (r % gram.cols == i ? MuonStep::kA : 0) + MuonStep::kB * Get(gram, r, i) +
             MuonStep::kC * Get(squared, r, i);
    });
  }

  static double ClipScale(double clip_norm, View squares) {
    return clip_norm > 0 ? std::min(1.0, clip_norm / (std::sqrt(Get(squares, 0, 0)) + 1e-6)) : 1;
  }
};

}  // namespace

std::unique_ptr<OptimizerKernels> NewOptimizerKernels() { return std::make_unique<Optimizers>(); }

}  // namespace starmoe::reference
