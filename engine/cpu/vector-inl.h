// Vectors of fp32 that load from and store to fp32 or bf16. Highway includes each kernel file once
// for each instruction set, hence the guard that toggles.
#if defined(STARMOE_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STARMOE_CPU_VECTOR_INL_H
#undef STARMOE_CPU_VECTOR_INL_H
#else
#define STARMOE_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/base/dtype.h"
#include "engine/cpu/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using HalfWords = hn::Rebind<uint16_t, Floats>;
using Vector = hn::Vec<Floats>;

// This is a constant, because the build leaves out the targets whose vectors have no fixed size.
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float SumOf(Vector v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float MaxOf(Vector v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

HWY_INLINE Vector LoadWhole(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE Vector LoadWhole(const BF16* from) {
  const auto halves = hn::LoadU(HalfWords(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

HWY_INLINE void StoreWhole(Vector v, float* to) { hn::StoreU(v, Floats(), to); }

// Rounds as BF16 does. Highway's own conversion truncates before release 1.2.
HWY_INLINE void StoreWhole(Vector v, BF16* to) {
  const Words words;
  const auto bits = hn::BitCast(words, hn::IfThenElse(hn::IsNaN(v), Splat(NAN), v));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  hn::StoreU(hn::TruncateTo(HalfWords(), rounded), HalfWords(), reinterpret_cast<uint16_t*>(to));
}

// With these two, a loop over any length is
//   for (i = 0; i < n; i += kLanes) Store(f(Load(x + i, n - i)), y + i, n - i);
template <typename T>
HWY_INLINE Vector Load(const T* from, int64_t remaining, float padding = 0) {
  if (HWY_LIKELY(remaining >= kLanes)) return LoadWhole(from);
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < remaining ? float{from[i]} : padding;
  return LoadWhole(lanes);
}

template <typename T>
HWY_INLINE void Store(Vector v, T* to, int64_t remaining) {
  if (HWY_LIKELY(remaining >= kLanes)) return StoreWhole(v, to);
  T lanes[kLanes];
  StoreWhole(v, lanes);
  for (int64_t i = 0; i < remaining; ++i) to[i] = lanes[i];
}

// e^x as 2^n e^r with |r| <= ln(2)/2, and the series of e^r to degree 7: good to the last bit or
// two. It is zero where it would be denormal, and NaN for NaN. It holds up to x = 88.
HWY_INLINE Vector ExpOfNonPositive(Vector x) {
  // Adding 1.5 * 2^23 rounds to a whole number and leaves n + 127 in the low bits.
  const Vector rounder = Splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, Splat(1.44269504F), rounder);
  const Vector n = hn::Sub(shifted, rounder);
  // ln 2 in two parts, the first short enough for an exact product.
  const Vector r =
      hn::NegMulAdd(n, Splat(1.42860682e-6F), hn::NegMulAdd(n, Splat(0x1.62e4p-1F), x));
  Vector series = hn::MulAdd(Splat(1.0F / 5040), r, Splat(1.0F / 720));
  series = hn::MulAdd(series, r, Splat(1.0F / 120));
  series = hn::MulAdd(series, r, Splat(1.0F / 24));
  series = hn::MulAdd(series, r, Splat(1.0F / 6));
  series = hn::MulAdd(series, r, Splat(0.5F));
  series = hn::MulAdd(series, r, Splat(1));
  series = hn::MulAdd(series, r, Splat(1));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-87.33654F)), hn::Mul(series, power));
}

// This gives e^88 above 88.
HWY_INLINE Vector Exp(Vector x) {
  return ExpOfNonPositive(hn::IfThenElse(hn::Gt(x, Splat(88)), Splat(88), x));
}

template <typename T>
HWY_INLINE float RowMax(const T* x, int64_t n) {
  Vector best = Splat(-INFINITY);
  for (int64_t i = 0; i < n; i += kLanes) best = hn::Max(best, Load(x + i, n - i, -INFINITY));
  return MaxOf(best);
}

template <typename T>
HWY_INLINE float Dot(const T* a, const T* b, int64_t n) {
  constexpr int64_t kRun = 256 * kLanes;  // A longer sum in one register would lose digits.
  Vector total = Splat(0);
  for (int64_t first = 0; first < n; first += kRun) {
    Vector sum = Splat(0);
    for (int64_t i = first; i < std::min(n, first + kRun); i += kLanes) {
      sum = hn::MulAdd(Load(a + i, n - i), Load(b + i, n - i), sum);
    }
    total = hn::Add(total, sum);
  }
  return SumOf(total);
}

// y = scale * x
template <typename X, typename Y>
HWY_INLINE void ScaleRow(const X* x, float scale, Y* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    Store(hn::Mul(Load(x + i, n - i), Splat(scale)), y + i, n - i);
  }
}

// y = a + b
template <typename T>
HWY_INLINE void AddRows(const T* a, const T* b, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    Store(hn::Add(Load(a + i, n - i), Load(b + i, n - i)), y + i, n - i);
  }
}

// y += scale * x
template <typename X, typename Y>
HWY_INLINE void AddScaledRow(const X* x, float scale, Y* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    Store(hn::MulAdd(Load(x + i, n - i), Splat(scale), Load(y + i, n - i)), y + i, n - i);
  }
}

// y = exp(scale * (x - shift)). Returns the sum of y before it is rounded.
template <typename X, typename Y>
HWY_INLINE float ExpRow(const X* x, float scale, float shift, Y* y, int64_t n) {
  Vector sum = Splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector value = ExpOfNonPositive(
        hn::Mul(hn::Sub(Load(x + i, n - i, -INFINITY), Splat(shift)), Splat(scale)));
    sum = hn::Add(sum, value);
    Store(value, y + i, n - i);
  }
  return SumOf(sum);
}

// Calls body<T>(), with T float or BF16, and throws for any other element type.
template <typename Body>
HWY_INLINE void WithElement(DType dtype, const Body& body) {
  if (IsBf16Float(dtype)) {
    body.template operator()<BF16>();
  } else {
    body.template operator()<float>();
  }
}

// Calls body<T>(row) for each of `rows`, on all threads. T is as in WithElement, and `cost` as in
// ParallelRanges.
template <typename Body>
void ParallelRows(DType dtype, int64_t rows, int64_t cost, const Body& body) {
  ParallelRanges(rows, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
    WithElement(dtype, [&]<typename T>() HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) body.template operator()<T>(row);
    });
  });
}

}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
