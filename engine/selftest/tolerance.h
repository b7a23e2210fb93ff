#pragma once

#include <algorithm>
#include <cmath>

namespace starmoe::selftest {

// The largest relative error of one rounding.
constexpr double kFp32Rounding = 0x1p-24;
constexpr double kBf16Rounding = 0x1p-8;

// What a kernel's fp32 arithmetic may lose. A bf16 output may also be half a step from the
// reference's unrounded result, which allows one rounding to nearest and no more.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

// The reference's result, rounded to the output's type.
constexpr Tolerance kExact;

// A sum, in any order, of terms of random sign and at most this size. The partial sums grow as
// sqrt(terms), and so does the sum of their roundings. TF32 is some hundred times outside this.
inline Tolerance SignedSum(double terms, double size = 1) {
  return {.absolute = 4 * kFp32Rounding * terms * size};
}

// A sum of int16 products of values that are uniform in (-1, 1). A run of up to 256 is rounded to
// steps of at most `step`, which leaves the sum a deviation of 0.24 steps times the root of the
// terms.
inline Tolerance Int16Sum(double terms) {
  const double step = std::max(1.0, std::sqrt(std::min(terms, 256.0)) / 2.3) / 32767;
  return {.absolute = 1.5 * step * std::sqrt(terms) + SignedSum(terms).absolute};
}

// The relative error of a sum of positive terms, and of a few operations on it.
inline double PositiveSumError(double terms) { return kFp32Rounding * (8 + std::sqrt(terms)); }

// The relative error of exp(x) for |x| <= reach, where each rounding of x counts |x| times.
inline double ExpError(double reach) { return kFp32Rounding * (8 + 4 * reach); }

}  // namespace starmoe::selftest
