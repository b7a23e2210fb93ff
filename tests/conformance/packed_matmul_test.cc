// CTest repeats these, and the kernels' cases, under each lower ONEDNN_MAX_CPU_ISA.

#include "engine/cpu/packed_matmul.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "engine/base/random.h"
#include "engine/cpu/cpu_backend.h"

namespace starmoe::cpu {
namespace {

using enum Transposed;
using Entry = std::function<double(int64_t row, int64_t col)>;

// A matrix as it is after transposing, with a gap between its stored rows.
struct TestMatrix {
  TestMatrix(int64_t rows, int64_t cols, Transposed form, const Entry& entry,
             DType dtype = DType::kF32)
      : rows(rows), cols(cols), form(form) {
    constexpr int64_t kGap = 3;
    const int64_t stored_rows = form == kYes ? cols : rows,
                  stored_cols = form == kYes ? rows : cols;
    bytes.resize((stored_rows * (stored_cols + kGap) - kGap) * SizeOf(dtype), std::byte{0xff});
    view = {bytes.data(), dtype, stored_rows, stored_cols, stored_cols + kGap};
    for (int64_t i = 0; i < rows * cols; ++i) {
      const auto value = static_cast<float>(entry(i / cols, i % cols));
      const int64_t at = IndexOf(i / cols, i % cols);
      dtype == DType::kF32 ? void(view.Row<float>()[at] = value)
                           : void(view.Row<BF16>()[at] = BF16(value));
    }
  }

  int64_t IndexOf(int64_t i, int64_t j) const {
    return form == kYes ? j * view.stride + i : i * view.stride + j;
  }
  double operator()(int64_t i, int64_t j) const {
    return view.dtype == DType::kF32 ? view.Row<float>()[IndexOf(i, j)]
                                     : float{view.Row<BF16>()[IndexOf(i, j)]};
  }

  int64_t rows, cols;
  Transposed form;
  std::vector<std::byte> bytes;
  View view;
};

Entry Normals(uint64_t seed) {
  return [random = Random(seed, "entries")](int64_t i, int64_t j) {
    return random.Normal(i << 20 | j);
  };
}

// Small whole numbers, whose sums are exact in any order.
Entry WholeNumbers(uint64_t seed) {
  return [random = Random(seed, "entries")](int64_t i, int64_t j) {
    return static_cast<double>(random.Bits(i << 20 | j) % 16) - 8;
  };
}

struct Exact {
  double product = 0, a_squares = 0, b_squares = 0;

  Exact(const TestMatrix& a, int64_t i, const TestMatrix& b, int64_t j) {
    for (int64_t k = 0; k < a.cols; ++k) {
      product += a(i, k) * b(k, j);
      a_squares += a(i, k) * a(i, k);
      b_squares += b(k, j) * b(k, j);
    }
  }

  double Int16Bound() const { return 0x1.01p-11 * std::sqrt(a_squares * b_squares); }
};

auto ThoseHere(std::vector<Instruction> instructions) {
  std::erase_if(instructions, std::not_fn(Has));
  return testing::ValuesIn(instructions);
}

std::string NameOf(const testing::TestParamInfo<Instruction>& test) {
  return std::array{"Fma", "Bf16Dot", "Int16Madd", "Int16Dot"}[static_cast<size_t>(test.param)];
}

class Packed : public testing::TestWithParam<Instruction> {
 protected:
  static DType InputType() {
    return GetParam() == Instruction::kBf16Dot ? DType::kBF16 : DType::kF32;
  }

  static TestMatrix Product(const TestMatrix& a, const TestMatrix& b) {
    TestMatrix c(a.rows, b.cols, kNo, [](int64_t, int64_t) { return NAN; });
    PackedMatMul(GetParam(), a.view, a.form, b.view, b.form, c.view, Write::kReplace);
    return c;
  }

  static void ForEachForm(const std::function<void(Transposed, Transposed)>& test) {
    for (const Transposed a_form : {kNo, kYes}) {
      for (const Transposed b_form : {kNo, kYes}) test(a_form, b_form);
    }
  }
};

// The rounding of int16 stays under a half here, so a term that is missed or repeated shows.
TEST_P(Packed, IsRightAtEveryEdge) {
  const bool rounds = GetParam() == Instruction::kInt16Madd || GetParam() == Instruction::kInt16Dot;
  for (const auto [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                               {12, 128, 32},
                               {13, 70, 531},
                               {7, 1091, 21},
                               {101, 37, 19},
                               {50, 530, 261}}) {
    ForEachForm([&, m = m, n = n, k = k](Transposed a_form, Transposed b_form) {
      const TestMatrix a(m, k, a_form, WholeNumbers(1), InputType()),
          b(k, n, b_form, WholeNumbers(2), InputType());
      const TestMatrix product = Product(a, b), before(m, n, kNo, WholeNumbers(3)),
                       sum(m, n, kNo, WholeNumbers(3));
      PackedMatMul(GetParam(), a.view, a_form, b.view, b_form, sum.view, Write::kAdd);
      for (int64_t i = 0; i < m * n; ++i) {
        const double exact = Exact(a, i / n, b, i % n).product;
        ASSERT_NEAR(product(i / n, i % n), exact, rounds ? 0.49 : 0)
            << m << " x " << n << " x " << k;
        ASSERT_NEAR(sum(i / n, i % n), exact + before(i / n, i % n), rounds ? 0.49 : 0);
      }
    });
  }
}

TEST_P(Packed, ARowDependsOnNoOtherToTheBit) {
  const TestMatrix b(600, 70, kYes, Normals(2), InputType());
  const TestMatrix all = Product(TestMatrix(20, 600, kNo, Normals(1), InputType()), b);
  for (const int64_t row : {0, 7, 19}) {
    const auto among_giants = [&](int64_t i, int64_t j) {
      return i == 2 ? Normals(1)(row, j) : 1e6;
    };
    const TestMatrix few = Product(TestMatrix(4, 600, kNo, among_giants, InputType()), b);
    for (int64_t j = 0; j < b.cols; ++j) ASSERT_EQ(few(2, j), all(row, j));
  }
}

INSTANTIATE_TEST_SUITE_P(Every, Packed,
                         ThoseHere({Instruction::kFma, Instruction::kBf16Dot,
                                    Instruction::kInt16Madd, Instruction::kInt16Dot}),
                         NameOf);

class Int16 : public Packed {};

// Equal signs make the largest sums, which must not overflow. A gradient for a rare token is tiny,
// and an imported model has channels far above the rest.
TEST_P(Int16, StaysWithinItsBoundOnHardOperands) {
  const Entry normal = Normals(1);
  const Entry hard[] = {
      [](int64_t, int64_t) { return -1; },
      [](int64_t, int64_t k) { return k % 256 < 2 ? -1 : 0; },
      [](int64_t i, int64_t k) { return k == 0 ? 1 : 0.49 / 32767 * static_cast<double>(i % 2); },
      [=](int64_t i, int64_t k) {
        return normal(i, k) * std::pow(10.0, 1.5 * static_cast<double>(i % 24) - 25);
      },
      [=](int64_t i, int64_t k) { return normal(i, k) * (k % 100 == 7 ? 1000 : 1); },
  };
  for (const Entry& left : hard) {
    for (const Entry& right : {hard[0], hard[1], hard[4]}) {
      ForEachForm([&](Transposed a_form, Transposed b_form) {
        const TestMatrix a(24, 512, a_form, left),
            b(512, 3, b_form, [&](int64_t k, int64_t j) { return right(j, k); });
        const TestMatrix c = Product(a, b);
        for (int64_t i = 0; i < c.rows * c.cols; ++i) {
          const Exact exact(a, i / c.cols, b, i % c.cols);
          ASSERT_NEAR(c(i / c.cols, i % c.cols), exact.product, exact.Int16Bound());
        }
      });
    }
  }
}

TEST_P(Int16, IsTenTimesAsExactAsBf16OnNormalValues) {
  const TestMatrix a(30, 768, kNo, Normals(1)), b(768, 30, kYes, Normals(2)), c = Product(a, b);
  const TestMatrix narrow_a(30, 768, kNo, Normals(1), DType::kBF16),
      narrow_b(768, 30, kYes, Normals(2), DType::kBF16);
  double squares = 0, bf16_squares = 0;
  for (int64_t i = 0; i < 900; ++i) {
    const double exact = Exact(a, i / 30, b, i % 30).product;
    squares += std::pow(c(i / 30, i % 30) - exact, 2);
    bf16_squares += std::pow(Exact(narrow_a, i / 30, narrow_b, i % 30).product - exact, 2);
  }
  EXPECT_LT(std::sqrt(squares / bf16_squares), 0.1);
}

// Divergence must show, and zeros must not look like it.
TEST_P(Int16, PassesOnWhatIsNotFiniteToItsRowAlone) {
  const auto rows = [](int64_t i, int64_t k) {
    return k != 5 ? 0 : std::array<double, 4>{0, NAN, INFINITY, 3}[i];
  };
  ForEachForm([&](Transposed a_form, Transposed b_form) {
    const TestMatrix c = Product(TestMatrix(4, 40, a_form, rows),
                                 TestMatrix(40, 1, b_form, [](int64_t, int64_t) { return 2; }));
    EXPECT_THAT(
        (std::array{c(0, 0), c(1, 0), c(2, 0), c(3, 0)}),
        testing::ElementsAre(0, testing::IsNan(), testing::IsNan(), testing::DoubleNear(6, 1e-3)));
  });
}

INSTANTIATE_TEST_SUITE_P(Every, Int16, ThoseHere({Instruction::kInt16Madd, Instruction::kInt16Dot}),
                         NameOf);

// How many rows an expert has depends on later tokens.
TEST(GroupedGemm, ATokensResultDoesNotDependOnItsExpertsLoad) {
  const std::unique_ptr<Backend> cpu = NewCpuBackend();
  const TestMatrix x(64, 300, kNo, Normals(1)), weights(2 * 40, 300, kNo, Normals(2));
  const auto first_row = [&](int32_t load) {
    std::array<int32_t, 3> offsets = {0, load, 64};
    const TestMatrix y(64, 40, kNo, Normals(3));
    cpu->gemm(Products::kInt16)
        .GroupedGemm(x.view, weights.view, kYes, {View::Of(offsets.data(), DType::kI32, 1, 3)},
                     y.view);
    return std::vector(y.view.Row<float>(), y.view.Row<float>() + y.cols);
  };
  EXPECT_EQ(first_row(1), first_row(63));
}

}  // namespace
}  // namespace starmoe::cpu
