#include <cmath>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class Norms final : public NormKernels {
  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      const double r = 1 / std::sqrt(Dot(x, t, x, t) / x.cols + eps);
      Set(inverse_rms, t, 0, r);
      for (int64_t d = 0; d < x.cols; ++d) Set(y, t, d, Get(x, t, d) * r * Get(weight, 0, d));
    }
  }

  void AddRmsNorm(View a, View b, View sum, View weight, float eps, View y,
                  View inverse_rms) override {
    Define(sum, [&](int64_t t, int64_t d) { return Get(a, t, d) + Get(b, t, d); });
    RmsNorm(sum, weight, eps, y, inverse_rms);
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    const auto normed = [&](int64_t t, int64_t d) { return Get(x, t, d) * Get(inverse_rms, t, 0); };
    for (int64_t t = 0; t < x.rows; ++t) {
      const auto d_normed = [&](int64_t d) { return Get(d_y, t, d) * Get(weight, 0, d); };
      const double along = Sum(x.cols, [&](int64_t d) { return d_normed(d) * normed(t, d); });
      for (int64_t d = 0; d < x.cols; ++d) {
        const double across = d_normed(d) - normed(t, d) * along / x.cols;
        Set(d_x, t, d, across * Get(inverse_rms, t, 0), d_x_write);
      }
    }
    const auto over_rows = [&](int64_t, int64_t d) {
      return Sum(x.rows, [&](int64_t t) { return Get(d_y, t, d) * normed(t, d); });
    };
    Define(d_weight, over_rows, Write::kAdd);
  }

  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      const double mean = Sum(x.cols, [&](int64_t d) { return Get(x, t, d); }) / x.cols;
      const double squares =
          Sum(x.cols, [&](int64_t d) { return std::pow(Get(x, t, d) - mean, 2); });
      const double r = 1 / std::sqrt(squares / x.cols + eps);
      Set(moments, t, 0, mean);
      Set(moments, t, 1, r);
      for (int64_t d = 0; d < x.cols; ++d) {
        Set(y, t, d, (Get(x, t, d) - mean) * r * Get(weight, 0, d) + Get(bias, 0, d));
      }
    }
  }

  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    const auto normed = [&](int64_t t, int64_t d) {
      return (Get(x, t, d) - Get(moments, t, 0)) * Get(moments, t, 1);
    };
    for (int64_t t = 0; t < x.rows; ++t) {
      const auto d_normed = [&](int64_t d) { return Get(d_y, t, d) * Get(weight, 0, d); };
      const double total = Sum(x.cols, d_normed);
      const double along = Sum(x.cols, [&](int64_t d) { return d_normed(d) * normed(t, d); });
      for (int64_t d = 0; d < x.cols; ++d) {
        const double across = d_normed(d) - (total + normed(t, d) * along) / x.cols;
        Set(d_x, t, d, across * Get(moments, t, 1), d_x_write);
      }
    }
    for (int64_t d = 0; d < x.cols; ++d) {
      const auto scaled = [&](int64_t t) { return Get(d_y, t, d) * normed(t, d); };
      Set(d_weight, 0, d, Sum(x.rows, scaled), Write::kAdd);
      Set(d_bias, 0, d, Sum(x.rows, [&](int64_t t) { return Get(d_y, t, d); }), Write::kAdd);
    }
  }
};

}  // namespace

std::unique_ptr<NormKernels> NewNormKernels() { return std::make_unique<Norms>(); }

}  // namespace starmoe::reference
