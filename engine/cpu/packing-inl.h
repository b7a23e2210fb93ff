// Copies a matmul's operands into 32-bit words. A word holds one fp32, or two bf16 or int16 that
// are neighbours along the depth, which is the dimension that the matmul sums over. Words are moved
// as floats whatever they hold.
//
// Each format has two functions, which pad with zeros to whole words and vectors:
//   Along(row, count, words) packs a row that runs along the depth, and returns its scale;
//   Across(x, to) packs the columns of x[depth, n] into Panels, with their scales.
// A format without scales can also pack results that are still in registers:
//   StoreAlong(v, to) stores a vector that runs along the depth;
//   Joined(rows) makes words of the kPerWord vectors that are neighbours along the depth.
#if defined(STARMOE_CPU_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STARMOE_CPU_PACKING_INL_H
#undef STARMOE_CPU_PACKING_INL_H
#else
#define STARMOE_CPU_PACKING_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "engine/base/portable.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;

inline constexpr int64_t kLine = 16;        // Words in a cache line.
inline constexpr int64_t kMostWords = 256;  // The greatest depth that is packed at once.

// Columns in panels of kWidth, each [depth in words, kWidth].
template <int64_t kWidth>
struct Panels {
  // A line between panels puts their rows in different cache sets.
  static constexpr int64_t Step(int64_t depth) { return RoundUp(depth, 4) * kWidth + kLine; }

  int64_t step() const { return Step(depth); }

  float* At(int64_t word, int64_t column) const {
    return words + column / kWidth * step() + word * kWidth + column % kWidth;
  }

  float* words;
  float* scales;  // One for each column, if the format has them.
  int64_t depth;
};

// Joins the low halves of each lane.
HWY_INLINE Vector Paired(hn::Vec<Words> first, hn::Vec<Words> second) {
  return hn::BitCast(Floats(),
                     hn::Or(hn::And(first, hn::Set(Words(), 0xffff)), hn::ShiftLeft<16>(second)));
}

struct Fp32Format {
  using Element = float;
  static constexpr int64_t kPerWord = 1, kMostDepth = kMostWords;
  static constexpr bool kScaled = false;

  static HWY_INLINE float Along(const float* row, int64_t count, float* words) {
    for (int64_t i = 0; i < count; i += kLanes) StoreWhole(Load(row + i, count - i), words + i);
    return 1;
  }

  template <int64_t kWidth>
  static void Across(View x, Panels<kWidth> to) {
    for (int64_t k = 0; k < x.rows; ++k) {
      const float* row = x.Row<float>(k);
      for (int64_t j = 0; j < x.cols; j += kLanes)
        StoreWhole(Load(row + j, x.cols - j), to.At(k, j));
    }
  }

  static HWY_INLINE void StoreAlong(Vector v, float* to) { StoreWhole(v, to); }
  static HWY_INLINE Vector Joined(const Vector* rows) { return rows[0]; }
};

struct Bf16Format {
  using Element = BF16;
  static constexpr int64_t kPerWord = 2, kMostDepth = 2 * kMostWords;
  static constexpr bool kScaled = false;

  static HWY_INLINE float Along(const BF16* row, int64_t count, float* words) {
    const auto* pairs = reinterpret_cast<const float*>(row);
    int64_t i = 0;
    for (; 2 * (i + kLanes) <= count; i += kLanes) StoreWhole(LoadWhole(pairs + i), words + i);
    if (2 * i == count) return 1;
    StoreWhole(Splat(0), words + i);
    std::memcpy(words + i, row + 2 * i, (count - 2 * i) * sizeof(BF16));
    return 1;
  }

  template <int64_t kWidth>
  static void Across(View x, Panels<kWidth> to) {
    const int64_t step = to.step();
    for (int64_t k = 0; k < x.rows; k += 2) {
      const BF16 *even = x.Row<BF16>(k), *odd = x.Row<BF16>(std::min(k + 1, x.rows - 1));
      const auto kept = hn::Set(Words(), k + 1 < x.rows ? ~0U : 0);
      const auto join = [kept](Vector low, Vector high) HWY_ATTR {
        return hn::BitCast(Floats(), hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(Words(), low)),
                                               hn::BitCast(Words(), high), kept));
      };
      int64_t j = 0;
      for (float* row = to.At(k / 2, 0); j + kWidth <= x.cols; j += kWidth, row += step) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < kWidth; i += kLanes)
          StoreWhole(join(LoadWhole(even + j + i), LoadWhole(odd + j + i)), row + i);
      }
      for (; j < x.cols; j += kLanes)
        StoreWhole(join(Load(even + j, x.cols - j), Load(odd + j, x.cols - j)), to.At(k / 2, j));
    }
  }

  // Only processors with vdpbf16ps use this format, and they all have its conversions.
  static HWY_INLINE void StoreAlong(Vector v, BF16* to) {
    hn::StoreU(Narrowed(v), HalfWords(), reinterpret_cast<uint16_t*>(to));
  }
  static HWY_INLINE Vector Joined(const Vector* rows) {
    return Paired(hn::PromoteTo(Words(), Narrowed(rows[0])),
                  hn::PromoteTo(Words(), Narrowed(rows[1])));
  }

 private:
  static HWY_INLINE hn::Vec<HalfWords> Narrowed([[maybe_unused]] Vector v) {
    auto halves = hn::Zero(HalfWords());
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    auto raw = halves.raw;
    asm("vcvtneps2bf16 %1, %0" : "=v"(raw) : "v"(v.raw));
    halves.raw = raw;
#endif
    return halves;
  }
};

// Rounds each run of up to 256 values along the depth to multiples of a scale of its own. The scale
// is the least at which every value fits int16 and the run's norm is at most 46,300, so by Cauchy
// and Schwarz no sum of products overflows int32. An infinity or NaN makes the scale NaN.
struct Int16Format {
  using Element = float;
  static constexpr int64_t kPerWord = 2, kMostDepth = 256;
  static constexpr bool kScaled = true;

  static HWY_INLINE float Along(const float* row, int64_t count, float* words) {
    const int64_t whole = count / (2 * kLanes) * (2 * kLanes);
    HWY_ALIGN float padded[kMostDepth];
    if (whole < count) {
      for (int64_t i = 0; i < whole + 2 * kLanes; i += kLanes) {
        StoreWhole(i < count ? Load(row + i, count - i) : Splat(0), padded + i);
      }
      row = padded;
    }
    const Vector scale = ScaleOf(
        row, count, [](Vector v) HWY_ATTR { return hn::MaxOfLanes(Floats(), v); },
        [](Vector v) HWY_ATTR { return hn::SumOfLanes(Floats(), v); });
    const Vector inverse = hn::Div(Splat(1), scale);
    auto* to = reinterpret_cast<uint16_t*>(words);
    for (int64_t i = 0; i < RoundUp(count, 2 * kLanes); i += kLanes) {
      hn::StoreU(hn::TruncateTo(HalfWords(), Rounded(row + i, inverse)), HalfWords(), to + i);
    }
    return hn::GetLane(scale);
  }

  template <int64_t kWidth>
  static void Across(View x, Panels<kWidth> to) {
    // The columns are read three times, and at their own stride could fall in one cache set.
    HWY_ALIGN float columns[(kMostDepth + 1) * kLanes];
    StoreWhole(Splat(0), columns + x.rows * kLanes);
    for (int64_t j = 0; j < x.cols; j += kLanes) {
      for (int64_t k = 0; k < x.rows; ++k) {
        StoreWhole(Load(x.Row<float>(k) + j, x.cols - j), columns + k * kLanes);
      }
      const auto same = [](Vector v) HWY_ATTR { return v; };
      const Vector scale = ScaleOf(columns, x.rows * kLanes, same, same);
      const Vector inverse = hn::Div(Splat(1), scale);
      StoreWhole(scale, to.scales + j);
      float* word = to.At(0, j);
      for (int64_t k = 0; k < x.rows; k += 2, word += kWidth) {
        const float* pair = columns + k * kLanes;
        StoreWhole(Paired(Rounded(pair, inverse), Rounded(pair + kLanes, inverse)), word);
      }
    }
  }

 private:
  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
  static HWY_INLINE hn::Vec<Words> Rounded(const float* values, Vector factor) {
    return hn::BitCast(Words(), hn::MulAdd(LoadWhole(values), factor, Splat(0x1.8p23F)));
  }

  // `values` is padded to pairs of vectors. `largest_of` and `sum_of` join the lanes of one run.
  template <typename Largest, typename Sum>
  static HWY_INLINE Vector ScaleOf(const float* values, int64_t count, Largest largest_of,
                                   Sum sum_of) {
    Vector even = Splat(0x1p-100F), odd = even;
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      even = hn::Max(even, hn::Abs(LoadWhole(values + i)));
      odd = hn::Max(odd, hn::Abs(LoadWhole(values + i + kLanes)));
    }
    // The squares of a small gradient would underflow, so they are taken in this unit.
    const Vector unit = largest_of(hn::Max(even, odd)), inverse = hn::Div(Splat(1), unit);
    even = odd = Splat(0);
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      const Vector a = hn::Mul(LoadWhole(values + i), inverse);
      const Vector b = hn::Mul(LoadWhole(values + i + kLanes), inverse);
      even = hn::MulAdd(a, a, even);
      odd = hn::MulAdd(b, b, odd);
    }
    const Vector least = Splat(1.0F / 32767);
    const Vector by_norm = hn::Mul(hn::Sqrt(sum_of(hn::Add(even, odd))), Splat(1.0F / 46300));
    return hn::Mul(unit, hn::IfThenElse(hn::Lt(by_norm, least), least, by_norm));
  }
};

#if HWY_TARGET != HWY_SCALAR
// Four words from each of rows 0, 4, 8, ...
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadFours(Tag tag, const float* from, int64_t stride) {
  if constexpr (constexpr int64_t kCount = hn::MaxLanes(Tag()); kCount == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadFours(half, from + kCount / 2 * stride, stride),
                       LoadFours(half, from, stride));
  }
}
#endif

// Turns four columns of kLanes rows into four rows, `step` apart. The loads do the moves between
// the 16-byte parts of a vector, which as shuffles would be slow.
HWY_INLINE void TransposeFour(const float* from, [[maybe_unused]] int64_t stride, float* to,
                              int64_t step) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < 4; ++i) to[i * step] = from[i];
#else
  const Floats tag;
  const auto row = [&](int64_t i) HWY_ATTR { return LoadFours(tag, from + i * stride, stride); };
  const Vector a = row(0), b = row(1), c = row(2), d = row(3);
  const Vector low_ac = hn::InterleaveLower(tag, a, c), high_ac = hn::InterleaveUpper(tag, a, c);
  const Vector low_bd = hn::InterleaveLower(tag, b, d), high_bd = hn::InterleaveUpper(tag, b, d);
  StoreWhole(hn::InterleaveLower(tag, low_ac, low_bd), to);
  StoreWhole(hn::InterleaveUpper(tag, low_ac, low_bd), to + step);
  StoreWhole(hn::InterleaveLower(tag, high_ac, high_bd), to + 2 * step);
  StoreWhole(hn::InterleaveUpper(tag, high_ac, high_bd), to + 3 * step);
#endif
}

// Rows that Along has packed, kRowStep words apart.
inline constexpr int64_t kRowStep = kMostWords + kLine;

// Packs the rows of x[n, depth], which are at most `count`, and zeros for those that it lacks.
template <typename Format>
HWY_INLINE void PackRows(View x, int64_t count, float* words, float* scales) {
  for (int64_t r = 0; r < x.rows; ++r) {
    const float scale =
        Format::Along(x.Row<typename Format::Element>(r), x.cols, words + r * kRowStep);
    if constexpr (Format::kScaled) scales[r] = scale;
  }
  for (int64_t r = x.rows; r < count; ++r) {
    std::fill_n(words + r * kRowStep, RoundUp(CeilDiv(x.cols, Format::kPerWord), kLine), 0.0F);
    if constexpr (Format::kScaled) scales[r] = 0;
  }
}

// Packs the rows of x[n, depth] as the columns of panels. With scales, the depth must be one run.
template <typename Format, int64_t kWidth>
void PackTransposed(View x, Panels<kWidth> to) {
  HWY_ALIGN float rows[kLanes * kRowStep];
  for (int64_t j = 0; j < x.rows; j += kLanes) {
    for (int64_t first = 0; first < x.cols; first += Format::kMostDepth) {
      const View part = x.Rows(j, std::min(kLanes, x.rows - j))
                            .Columns(first, std::min(Format::kMostDepth, x.cols - first));
      PackRows<Format>(part, kLanes, rows, Format::kScaled ? to.scales + j : nullptr);
      float* panel = to.At(first / Format::kPerWord, j);
      for (int64_t k = 0; k * Format::kPerWord < part.cols; k += 4) {
        TransposeFour(rows + k, kRowStep, panel + k * kWidth, kWidth);
      }
    }
  }
}

}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
