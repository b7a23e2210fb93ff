#include <algorithm>
#include <cmath>

#include "engine/cpu/families.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/norm.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void NormalizeRow(const T* x, const float* weight, float eps, T* y, float* inverse_rms, int64_t n) {
  *inverse_rms = 1 / std::sqrt(Dot(x, x, n) / static_cast<float>(n) + eps);
  const Vector scale = Splat(*inverse_rms);
  for (int64_t i = 0; i < n; i += kLanes) {
    Store(hn::Mul(hn::Mul(Load(x + i, n - i), scale), Load(weight + i, n - i)), y + i, n - i);
  }
}

// With u = x * inverse_rms and g = d_y * weight: d_x = inverse_rms * (g - u * mean(g u)).
template <typename T>
void NormalizeRowBackward(const T* x, const float* weight, float inverse_rms, const T* d_y, T* d_x,
                          Write write, float* d_weight, int64_t n) {
  const Vector scale = Splat(inverse_rms);
  Vector along = Splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector term = hn::Mul(Load(d_y + i, n - i), hn::Mul(Load(x + i, n - i), scale));
    along = hn::MulAdd(term, Load(weight + i, n - i), along);
    Store(hn::Add(term, Load(d_weight + i, n - i)), d_weight + i, n - i);
  }
  const Vector pull = Splat(SumOf(along) / static_cast<float>(n) * inverse_rms);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector g = hn::Mul(Load(d_y + i, n - i), Load(weight + i, n - i));
    const Vector base = write == Write::kAdd ? Load(d_x + i, n - i) : Splat(0);
    Store(hn::MulAdd(hn::NegMulAdd(Load(x + i, n - i), pull, g), scale, base), d_x + i, n - i);
  }
}

class CpuNorm final : public NormKernels {
 public:
  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    ParallelRanges(x.rows, x.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = begin; t < end; ++t) {
          NormalizeRow(x.Row<T>(t), weight.Row<float>(), eps, y.Row<T>(t),
                       inverse_rms.Row<float>(t), x.cols);
        }
      });
    });
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    // Each block of rows sums its own share of d_weight, and the shares are added in order.
    constexpr int64_t kBlockRows = 64;
    const View shares = shares_.Matrix(DType::kF32, CeilDiv(x.rows, kBlockRows), x.cols);
    ParallelTasks(shares.rows, [&](int64_t block) HWY_ATTR {
      ZeroTile(shares.Rows(block, 1));
      WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = block * kBlockRows; t < std::min(x.rows, (block + 1) * kBlockRows); ++t) {
          NormalizeRowBackward(x.Row<T>(t), weight.Row<float>(), *inverse_rms.Row<float>(t),
                               d_y.Row<T>(t), d_x.Row<T>(t), d_x_write, shares.Row<float>(block),
                               x.cols);
        }
      });
    });
    for (int64_t block = 0; block < shares.rows; ++block) {
      AddScaledRow(shares.Row<float>(block), 1, d_weight.Row<float>(), x.cols);
    }
  }

 private:
  Scratch shares_;
};

NormKernels* NewNorm() { return new CpuNorm; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(NewNorm);

std::unique_ptr<NormKernels> NewNormKernels() {
  return std::unique_ptr<NormKernels>(HWY_DYNAMIC_DISPATCH(NewNorm)());
}

}  // namespace starmoe::cpu
#endif
