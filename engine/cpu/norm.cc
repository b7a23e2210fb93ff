#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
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

// The variance is taken about the mean, in a second pass: the mean may dwarf the deviation.
template <typename T>
void StandardizeRow(const T* x, const float* weight, const float* bias, float eps, T* y,
                    float* moments, int64_t n) {
  Vector sum = Splat(0), squares = Splat(0);
  for (int64_t i = 0; i < n; i += kLanes) sum = hn::Add(sum, Load(x + i, n - i));
  const float mean = SumOf(sum) / static_cast<float>(n);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector centred = hn::Sub(Load(x + i, n - i, mean), Splat(mean));
    squares = hn::MulAdd(centred, centred, squares);
  }
  const float scale = 1 / std::sqrt(SumOf(squares) / static_cast<float>(n) + eps);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector u = hn::Mul(hn::Sub(Load(x + i, n - i), Splat(mean)), Splat(scale));
    Store(hn::MulAdd(u, Load(weight + i, n - i), Load(bias + i, n - i)), y + i, n - i);
  }
  moments[0] = mean;
  moments[1] = scale;
}

// With u the standardized x and g = d_y * weight: d_x = (g - mean(g) - u * mean(g u)) / deviation.
template <typename T>
void StandardizeRowBackward(const T* x, const float* weight, const float* moments, const T* d_y,
                            T* d_x, Write write, float* d_weight, float* d_bias, int64_t n) {
  const Vector mean = Splat(moments[0]), scale = Splat(moments[1]);
  Vector total = Splat(0), along = Splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector d = Load(d_y + i, n - i), gain = Load(weight + i, n - i);
    const Vector term = hn::Mul(d, hn::Mul(hn::Sub(Load(x + i, n - i), mean), scale));
    total = hn::MulAdd(d, gain, total);
    along = hn::MulAdd(term, gain, along);
    Store(hn::Add(term, Load(d_weight + i, n - i)), d_weight + i, n - i);
    Store(hn::Add(d, Load(d_bias + i, n - i)), d_bias + i, n - i);
  }
  const Vector shift = Splat(SumOf(total) / static_cast<float>(n));
  const Vector pull = Splat(SumOf(along) / static_cast<float>(n) * moments[1]);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector g = hn::MulSub(Load(d_y + i, n - i), Load(weight + i, n - i), shift);
    const Vector across = hn::NegMulAdd(hn::Sub(Load(x + i, n - i), mean), pull, g);
    const Vector base = write == Write::kAdd ? Load(d_x + i, n - i) : Splat(0);
    Store(hn::MulAdd(across, scale, base), d_x + i, n - i);
  }
}

class CpuNorm final : public NormKernels {
 public:
  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    AddRmsNorm({}, {}, x, weight, eps, y, inverse_rms);
  }

  void AddRmsNorm(View a, View b, View x, View weight, float eps, View y,
                  View inverse_rms) override {
    ParallelRows(x.dtype, x.rows, x.cols, [&]<typename T>(int64_t t) HWY_ATTR {
      if (a) AddRows(a.Row<T>(t), b.Row<T>(t), x.Row<T>(t), x.cols);
      NormalizeRow(x.Row<T>(t), weight.Row<float>(), eps, y.Row<T>(t), inverse_rms.Row<float>(t),
                   x.cols);
    });
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    const View shares = shares_.Matrix(DType::kF32, CeilDiv(x.rows, kBlockRows), x.cols);
    ParallelJobs(shares.rows, [&](int64_t block) HWY_ATTR {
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

  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    ParallelRows(x.dtype, x.rows, x.cols, [&]<typename T>(int64_t t) HWY_ATTR {
      StandardizeRow(x.Row<T>(t), weight.Row<float>(), bias.Row<float>(), eps, y.Row<T>(t),
                     moments.Row<float>(t), x.cols);
    });
  }

  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    const View shares = shares_.Matrix(DType::kF32, CeilDiv(x.rows, kBlockRows), 2 * x.cols);
    const View of_weight = shares.Columns(0, x.cols), of_bias = shares.Columns(x.cols, x.cols);
    ParallelJobs(shares.rows, [&](int64_t block) HWY_ATTR {
      ZeroTile(shares.Rows(block, 1));
      WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = block * kBlockRows; t < std::min(x.rows, (block + 1) * kBlockRows); ++t) {
          StandardizeRowBackward(x.Row<T>(t), weight.Row<float>(), moments.Row<float>(t),
                                 d_y.Row<T>(t), d_x.Row<T>(t), d_x_write,
                                 of_weight.Row<float>(block), of_bias.Row<float>(block), x.cols);
        }
      });
    });
    for (int64_t block = 0; block < shares.rows; ++block) {
      AddScaledRow(of_weight.Row<float>(block), 1, d_weight.Row<float>(), x.cols);
      AddScaledRow(of_bias.Row<float>(block), 1, d_bias.Row<float>(), x.cols);
    }
  }

 private:
  // Each block of rows sums its own share of a parameter's gradient. The shares are added in order.
  static constexpr int64_t kBlockRows = 64;

  Scratch shares_;
};

NormKernels* NewNorm() { return new CpuNorm; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewNormKernels, NewNorm)
#endif
