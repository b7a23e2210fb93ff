#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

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

// Advances the momentum m, and returns the sum of the squares of Nesterov's step. `share` weighs
// the gradient.
float AdvanceMomentum(float decay, float share, const float* gradient, float* m, int64_t n) {
  Vector squares = Splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector fresh = hn::Mul(Load(gradient + i, n - i), Splat(share));
    const Vector next = hn::MulAdd(Load(m + i, n - i), Splat(decay), fresh);
    const Vector x = hn::MulAdd(next, Splat(decay), fresh);
    Store(next, m + i, n - i);
    squares = hn::MulAdd(x, x, squares);
  }
  return SumOf(squares);
}

// y = a_scale * a + b_scale * b, and the same to `copy` unless that is null. y may be a.
template <typename A, typename B, typename Y>
void Blend(float a_scale, const A* a, float b_scale, const B* b, Y* y, BF16* copy, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector sum =
        hn::MulAdd(Load(a + i, n - i), Splat(a_scale), hn::Mul(Load(b + i, n - i), Splat(b_scale)));
    Store(sum, y + i, n - i);
    if (copy != nullptr) Store(sum, copy + i, n - i);
  }
}

// Calls body<T>(row, first, count) for each block of each row, on all threads.
template <typename Body>
void ParallelBlocks(View x, const Body& body) {
  const int64_t blocks = CeilDiv(x.cols, kBlock);
  ParallelRows(x.dtype, x.rows * blocks, std::min(kBlock, x.cols),
               [&]<typename T>(int64_t job) HWY_ATTR {
                 const int64_t first = job % blocks * kBlock;
                 body.template operator()<T>(job / blocks, first, std::min(kBlock, x.cols - first));
               });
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
    const float scale = GradientScale(step.clip_norm, *squares.Row<float>());
    ParallelRanges(CeilDiv(weight.cols, kBlock), kBlock, [&](int64_t begin, int64_t end) HWY_ATTR {
      const int64_t first = begin * kBlock;
      UpdateBlock(step, scale, gradient.Row<float>() + first, mean.Row<float>() + first,
                  variance.Row<float>() + first, weight.Row<float>() + first,
                  rounded ? rounded.Row<BF16>() + first : nullptr,
                  std::min(end * kBlock, weight.cols) - first);
    });
  }

  void MuonMomentum(const MuonStep& step, View squares, View gradient, View momentum,
                    View direction) override {
    if (!std::isfinite(*squares.Row<float>())) return ZeroTile(direction);
    const float share =
        step.one_minus_momentum * GradientScale(step.clip_norm, *squares.Row<float>());
    const int64_t blocks = CeilDiv(direction.cols, kBlock);
    sums_.resize(direction.rows * blocks);
    ParallelBlocks(direction, [&]<typename>(int64_t row, int64_t first, int64_t count) HWY_ATTR {
      sums_[row * blocks + first / kBlock] =
          AdvanceMomentum(step.momentum, share, gradient.Row<float>(row) + first,
                          momentum.Row<float>(row) + first, count);
    });
    ParallelBlocks(direction, [&]<typename T>(int64_t row, int64_t first, int64_t count) HWY_ATTR {
      const float* sums = &sums_[row * blocks];
      const float norm =
          std::max(MuonStep::kLeastNorm,
                   static_cast<float>(std::sqrt(std::accumulate(sums, sums + blocks, 0.0))));
      Blend(step.momentum / norm, momentum.Row<float>(row) + first, share / norm,
            gradient.Row<float>(row) + first, direction.Row<T>(row) + first, nullptr, count);
    });
  }

  void MuonUpdate(const MuonStep& step, View squares, View direction, View weight,
                  View rounded) override {
    if (!std::isfinite(*squares.Row<float>())) return;
    ParallelBlocks(direction, [&]<typename T>(int64_t row, int64_t first, int64_t count) HWY_ATTR {
      float* own = weight.Row<float>(row) + first;
      Blend(step.decay, own, -step.step_size, direction.Row<T>(row) + first, own,
            rounded ? rounded.Row<BF16>(row) + first : nullptr, count);
    });
  }

  void NewtonSchulzFactor(View gram, View squared) override {
    ParallelRows(gram.dtype, gram.rows, gram.cols, [&]<typename T>(int64_t row) HWY_ATTR {
      const T* a = gram.Row<T>(row);
      T* y = squared.Row<T>(row);
      const int64_t diagonal = row % gram.cols;
      const float on_diagonal =
          MuonStep::kA + MuonStep::kB * float{a[diagonal]} + MuonStep::kC * float{y[diagonal]};
      Blend(MuonStep::kC, y, MuonStep::kB, a, y, nullptr, gram.cols);
      y[diagonal] = static_cast<T>(on_diagonal);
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
