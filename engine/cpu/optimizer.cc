#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/optimizer.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 1 << 14;

// `step` comes by value so that the stores cannot alias it.
void UpdateBlock(AdamWStep step, float scale, const float* gradient, float* mean, float* variance,
                 float* weight, BF16* rounded, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector g = hn::Mul(Load(gradient + i, n - i), Splat(scale));
    const Vector m = hn::MulAdd(Load(mean + i, n - i), Splat(step.beta1),
                                hn::Mul(g, Splat(step.one_minus_beta1)));
    const Vector v = hn::MulAdd(Load(variance + i, n - i), Splat(step.beta2),
                                hn::Mul(hn::Mul(g, Splat(step.one_minus_beta2)), g));
    const Vector spread = hn::MulAdd(hn::Sqrt(v), Splat(step.variance_scale), Splat(step.eps));
    const Vector w = hn::NegMulAdd(hn::Div(m, spread), Splat(step.step_size),
                                   hn::Mul(Load(weight + i, n - i), Splat(step.decay)));
    Store(m, mean + i, n - i);
    Store(v, variance + i, n - i);
    Store(w, weight + i, n - i);
    if (rounded != nullptr) Store(w, rounded + i, n - i);
  }
}

class CpuOptimizer final : public OptimizerKernels {
 public:
  void AddSquares(View x, View total) override {
    sums_.resize(CeilDiv(x.cols, kBlock));
    ParallelRanges(std::ssize(sums_), kBlock, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t block = begin; block < end; ++block) {
        const float* values = x.Row<float>() + block * kBlock;
        sums_[block] = Dot(values, values, std::min(kBlock, x.cols - block * kBlock));
      }
    });
    *total.Row<float>() += static_cast<float>(std::accumulate(sums_.begin(), sums_.end(), 0.0));
  }

  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    if (!std::isfinite(*squares.Row<float>())) return;
    const float scale = step.GradientScale(*squares.Row<float>());
    ParallelRanges(CeilDiv(weight.cols, kBlock), kBlock, [&](int64_t begin, int64_t end) HWY_ATTR {
      const int64_t first = begin * kBlock;
      UpdateBlock(step, scale, gradient.Row<float>() + first, mean.Row<float>() + first,
                  variance.Row<float>() + first, weight.Row<float>() + first,
                  rounded ? rounded.Row<BF16>() + first : nullptr,
                  std::min(end * kBlock, weight.cols) - first);
    });
  }

 private:
  std::vector<float> sums_;
};

OptimizerKernels* NewOptimizer() { return new CpuOptimizer; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewOptimizerKernels, NewOptimizer)
#endif
