#include <algorithm>
#include <cstdint>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/encoder.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/dropout-inl.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

struct StandardNormal {
  Vector cdf, density;
};

// The tail beyond |x| is the density times Mills' ratio, which is smooth in t = 1 / (1 + |x| / 4).
// The polynomial is a minimax fit of ratio / t for |x| <= 14, where the density underflows.
HWY_INLINE StandardNormal StandardNormalAt(Vector x) {
  const Vector density = hn::Mul(Exp(hn::Mul(hn::Mul(x, x), Splat(-0.5F))), Splat(0.39894228F));
  const Vector t = hn::Div(Splat(1), hn::MulAdd(hn::Abs(x), Splat(0.25F), Splat(1)));
  Vector series = hn::MulAdd(Splat(0.0415546838F), t, Splat(-0.157375512F));
  series = hn::MulAdd(series, t, Splat(0.129429668F));
  series = hn::MulAdd(series, t, Splat(0.0713278218F));
  series = hn::MulAdd(series, t, Splat(0.0318296926F));
  series = hn::MulAdd(series, t, Splat(0.217230932F));
  series = hn::MulAdd(series, t, Splat(0.18047227F));
  series = hn::MulAdd(series, t, Splat(0.239422834F));
  series = hn::MulAdd(series, t, Splat(0.249390844F));
  series = hn::MulAdd(series, t, Splat(0.250030914F));
  const Vector tail = hn::Mul(hn::Mul(series, t), density);
  return {hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail)), density};
}

template <typename T>
void DropRow(const T* x, RowDropout drop, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) Store(drop(Load(x + i, n - i), i), y + i, n - i);
}

// Scales one channel of `n` pixels.
template <typename T>
void ScalePixels(const int32_t* pixels, const PixelScale& scale, int channel, T* y, int64_t n) {
  const hn::RebindToSigned<Floats> integers;
  for (int64_t i = 0; i < n; i += kLanes) {
    int32_t lanes[kLanes] = {};
    if (n - i < kLanes) std::copy(pixels + i, pixels + n, lanes);
    const auto words = hn::LoadU(integers, n - i < kLanes ? lanes : pixels + i);
    const auto bytes = hn::And(hn::ShiftRightSame(words, 8 * channel), hn::Set(integers, 0xff));
    Store(hn::MulAdd(hn::ConvertTo(Floats(), bytes), Splat(scale.scale[channel]),
                     Splat(scale.shift[channel])),
          y + i, n - i);
  }
}

// Where a group's rows start, or the previous group's end.
int64_t GroupStart(View x, View offsets, int64_t group) {
  return offsets ? offsets.Row<int32_t>()[group] : group * x.rows;
}

// Sets each vector of y to formula(x + bias, dropout's factor, other), where `other` is a vector of
// `operand`, or zero if that is null. `cost` is the formula's, in elements touched.
template <typename Formula>
void ApplyEpilogue(View x, const Epilogue& epilogue, View operand, View y, int64_t cost,
                   const Formula& formula) {
  const int64_t n = x.cols;
  ParallelRanges(
      RowsInUse(x.rows, epilogue.used_rows()), cost * n, [&](int64_t begin, int64_t end) HWY_ATTR {
        WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
          for (int64_t r = begin, group = 0; r < end; ++r) {
            while (r >= GroupStart(x, epilogue.offsets, group + 1)) ++group;
            const float* bias = epilogue.bias ? epilogue.bias.Row<float>(group) : nullptr;
            const T *from = x.Row<T>(r), *others = operand ? operand.Row<T>(r) : nullptr;
            T* to = y.Row<T>(r);
            const RowDropout drop(epilogue.dropout, r, 0, 1);
            for (int64_t i = 0; i < n; i += kLanes) {
              const Vector value = Load(from + i, n - i);
              Store(formula(bias != nullptr ? hn::Add(value, Load(bias + i, n - i)) : value,
                            drop(Splat(1), i),
                            others != nullptr ? Load(others + i, n - i) : Splat(0)),
                    to + i, n - i);
            }
          }
        });
      });
}

class CpuEncoder final : public EncoderKernels {
 public:
  void AddBias(View x, const Epilogue& epilogue, View residual) override {
    ApplyEpilogue(x, epilogue, residual, x, 1, [](Vector z, Vector factor, Vector other) HWY_ATTR {
      return hn::MulAdd(z, factor, other);
    });
  }

  // A job takes a strip of one group's columns, from the first row to the last.
  void SumRows(View x, View offsets, View sums, Write write) override {
    constexpr int64_t kStripCols = 384;
    const int64_t strips = CeilDiv(x.cols, kStripCols);
    ParallelJobs(sums.rows * strips, [&](int64_t job) HWY_ATTR {
      const int64_t group = job / strips, col = job % strips * kStripCols;
      const int64_t cols = std::min(kStripCols, x.cols - col);
      const int64_t end = GroupStart(x, offsets, group + 1);
      float totals[kStripCols] = {};
      WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t r = GroupStart(x, offsets, group); r < end; ++r) {
          AddScaledRow(x.Row<T>(r) + col, 1, totals, cols);
        }
      });
      CopyTile(View::Of(totals, DType::kF32, 1, cols), sums.Rows(group, 1).Columns(col, cols),
               write);
    });
  }

  void Gelu(View x, const Epilogue& epilogue, DropPlace place, View y) override {
    ApplyEpilogue(x, epilogue, {}, y, 4, [place](Vector z, Vector factor, Vector) HWY_ATTR {
      const Vector dropped = hn::Mul(z, factor);
      return hn::Mul(dropped, StandardNormalAt(place == DropPlace::kBefore ? dropped : z).cdf);
    });
  }

  void GeluBackward(View x, const Epilogue& epilogue, DropPlace place, View d_y,
                    View d_x) override {
    ApplyEpilogue(x, epilogue, d_y, d_x, 4, [place](Vector z, Vector factor, Vector d) HWY_ATTR {
      const Vector value = place == DropPlace::kBefore ? hn::Mul(z, factor) : z;
      const StandardNormal normal = StandardNormalAt(value);
      return hn::Mul(hn::Mul(d, factor), hn::MulAdd(value, normal.density, normal.cdf));
    });
  }

  void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) override {
    const int64_t rows = RowsInUse(x.rows, used_rows);
    const uint32_t step = unit == DropUnit::kRow ? 0 : 1;
    ParallelRows(x.dtype, rows, 2 * x.cols, [&]<typename T>(int64_t r) HWY_ATTR {
      DropRow(x.Row<T>(r), RowDropout(mask, r, 0, step), y.Row<T>(r), x.cols);
    });
  }

  void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) override {
    const int64_t across = pixels.cols / patch;
    ParallelRows(y.dtype, y.rows, y.cols, [&]<typename T>(int64_t r) HWY_ATTR {
      const View square = pixels.Rows(r / across * patch, patch).Columns(r % across * patch, patch);
      for (int channel = 0; channel < 3; ++channel) {
        for (int64_t line = 0; line < patch; ++line) {
          ScalePixels(square.Row<int32_t>(line), scale, channel,
                      y.Row<T>(r) + (channel * patch + line) * patch, patch);
        }
      }
    });
  }
};

EncoderKernels* NewEncoder() { return new CpuEncoder; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewEncoderKernels, NewEncoder)
#endif
