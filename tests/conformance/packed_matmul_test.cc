#include "engine/cpu/packed_matmul.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <utility>
#include <vector>

#include "engine/base/random.h"
#include "engine/cpu/tile_matmul.h"

namespace starmoe::cpu {
namespace {

constexpr int64_t kGap = 3;

// Small whole numbers, whose sums are exact in any order. Rows have a gap between them.
struct Whole {
  Whole(int64_t rows, int64_t cols, Transposed form, uint32_t seed) : form(form) {
    if (form == Transposed::kYes) std::swap(rows, cols);
    values.resize(rows * (cols + kGap) - kGap);
    const Random random(seed, "whole");
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(random.Bits(i) % 16) - 8;
    }
    view = {values.data(), DType::kF32, rows, cols, cols + kGap};
  }

  float& At(int64_t i, int64_t j) const {
    return form == Transposed::kYes ? view.Row<float>(j)[i] : view.Row<float>(i)[j];
  }

  Transposed form;
  std::vector<float> values;
  View view;
};

void ExpectExact(decltype(&PackedMatMul) multiply, std::array<int64_t, 3> sizes, Transposed a_form,
                 Transposed b_form, Write write) {
  const auto [m, n, k] = sizes;
  const Whole a(m, k, a_form, 1), b(k, n, b_form, 2);
  const Whole c(m, n, Transposed::kNo, 3), expected(m, n, Transposed::kNo, 3);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      float sum = write == Write::kAdd ? expected.At(i, j) : 0;
      for (int64_t x = 0; x < k; ++x) sum += a.At(i, x) * b.At(x, j);
      expected.At(i, j) = sum;
    }
  }
  multiply(a.view, a_form, b.view, b_form, c.view, write);
  EXPECT_EQ(c.values, expected.values) << m << " x " << n << " x " << k;
}

TEST(PackedMatMul, IsExactAtEveryEdgeWithEveryInstructionSet) {
  using Sizes = std::array<int64_t, 3>;
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    for (const Sizes sizes : {Sizes{1, 1, 1},
                              {12, 128, 32},
                              {13, 70, 531},
                              {7, 531, 21},
                              {101, 37, 19},
                              {50, 530, 261}}) {
      for (const Transposed a_form : {Transposed::kNo, Transposed::kYes}) {
        for (const Transposed b_form : {Transposed::kNo, Transposed::kYes}) {
          ExpectExact(PackedMatMul, sizes, a_form, b_form, Write::kReplace);
          ExpectExact(PackedMatMul, sizes, a_form, b_form, Write::kAdd);
        }
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PackedMatMul, TakesALargeTile) {
  ExpectExact(TileMatMul, {64, 700, 750}, Transposed::kNo, Transposed::kYes, Write::kAdd);
}

}  // namespace
}  // namespace starmoe::cpu
