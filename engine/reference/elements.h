#pragma once

// Single elements of a view in host memory, whatever their type.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "engine/backend/kernels.h"

namespace starmoe::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline int32_t& Index(View x, int64_t row, int64_t col) { return x.Row<int32_t>(row)[col]; }

inline double Get(View x, int64_t row, int64_t col) {
  if (x.dtype == DType::kI32) return Index(x, row, col);
  if (IsBf16Float(x.dtype)) return static_cast<float>(x.Row<BF16>(row)[col]);
  return x.Row<float>(row)[col];
}

inline void Set(View y, int64_t row, int64_t col, double value, Write write = Write::kReplace) {
  if (write == Write::kAdd) value += Get(y, row, col);
  if (y.dtype == DType::kI32) {
    Index(y, row, col) = static_cast<int32_t>(value);
  } else if (IsBf16Float(y.dtype)) {
    y.Row<BF16>(row)[col] = BF16(static_cast<float>(value));
  } else {
    y.Row<float>(row)[col] = static_cast<float>(value);
  }
}

// `offsets` is as in Groups, or null for one group of all the rows.
inline View RowsOfGroup(View x, View offsets, int64_t g) {
  return offsets ? x.Rows(Index(offsets, 0, g), Index(offsets, 0, g + 1) - Index(offsets, 0, g))
                 : x;
}

inline std::vector<double> RowOf(View x, int64_t row) {
  std::vector<double> values(x.cols);
  for (int64_t j = 0; j < x.cols; ++j) values[j] = Get(x, row, j);
  return values;
}

// y[i,j] = formula(i, j)
template <typename Formula>
void Define(View y, Formula formula, Write write = Write::kReplace) {
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.cols; ++j) Set(y, i, j, formula(i, j), write);
  }
}

// term(0) + ... + term(count - 1)
template <typename Term>
double Sum(int64_t count, Term term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

inline double NormalCdf(double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }

inline double LogSumExp(const std::vector<double>& x) {
  const double shift = *std::max_element(x.begin(), x.end());
  return shift + std::log(Sum(x.size(), [&](int64_t i) { return std::exp(x[i] - shift); }));
}

// The inner product of row i of a and row j of b.
inline double Dot(View a, int64_t i, View b, int64_t j) {
  return Sum(a.cols, [&](int64_t d) { return Get(a, i, d) * Get(b, j, d); });
}

}  // namespace starmoe::reference
