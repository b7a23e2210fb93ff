#include <numeric>

#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

constexpr Transposed kForms[] = {Transposed::kNo, Transposed::kYes};

struct GemmShape {
  int64_t m, n, k;
  unsigned variants = 0;
  int64_t gap = 0;
};

Tolerance ToleranceOf(const Trial& t, int64_t depth) {
  const auto terms = static_cast<double>(depth);
  return t.products() == Products::kInt16 ? Int16Sum(terms) : SignedSum(terms);
}

Matrix Operand(Trial& t, int64_t rows, int64_t cols, Transposed form) {
  return form == Transposed::kYes ? t.Uniform(t.dtype(), cols, rows)
                                  : t.Uniform(t.dtype(), rows, cols);
}

void AddGemm(Cases& cases, GemmShape p, Transposed a_form, Transposed b_form, Write write,
             bool wide) {
  const std::string name = fmt::format("Gemm_{}{}_{}x{}x{}{}{}{}", Letter(a_form), Letter(b_form),
                                       p.m, p.n, p.k, p.gap > 0 ? fmt::format("_gap{}", p.gap) : "",
                                       Suffix(write), wide ? "_wide" : "");
  cases.Add(name, (wide ? kBf16 : kEveryPrecision) | p.variants, [=](Trial& t) {
    const View a = t.Input(Operand(t, p.m, p.k, a_form), p.gap);
    const View b = t.Input(Operand(t, p.k, p.n, b_form), 3 * p.gap);
    const DType type = wide ? DType::kF32 : t.dtype();
    const View c = t.Output(type, p.m, p.n, ToleranceOf(t, p.k), write, 5 * p.gap);
    t->gemm(t.products()).Gemm(a, a_form, b, b_form, c, write);
  });
}

struct Grouping {
  const char* name;
  std::vector<int32_t> sizes;
  int64_t spare_rows;  // After the last group.
  int64_t a_cols, b_cols;
  unsigned variants = 0;

  int64_t count() const { return std::ssize(sizes); }
  int64_t rows() const { return std::accumulate(sizes.begin(), sizes.end(), spare_rows); }

  Matrix Rows(Trial& t, int64_t cols) const {
    Matrix x = t.Uniform(t.dtype(), rows(), cols);
    x.Poison(rows() - spare_rows, spare_rows);
    return x;
  }

  // `known` acts as if an earlier matmul had copied the offsets to the host.
  Groups Upload(Trial& t, std::vector<int32_t>& host_offsets, bool known) const {
    Matrix offsets(DType::kI32, 1, count() + 1, 0);
    std::partial_sum(sizes.begin(), sizes.end(), offsets.values.begin() + 1);
    if (known) host_offsets.assign(offsets.values.begin(), offsets.values.end());
    return {t.Input(offsets), &host_offsets};
  }
};

void AddGroupedMatMuls(Cases& cases, const Grouping& g) {
  for (const Transposed form : kForms) {
    const std::string name = fmt::format("GroupedGemm_{}_{}", Letter(form), g.name);
    cases.Add(name, kEveryPrecision | g.variants, [=](Trial& t) {
      const View a = t.Input(g.Rows(t, g.a_cols));
      const View b =
          t.Input(form == Transposed::kYes ? t.Uniform(t.dtype(), g.count() * g.b_cols, g.a_cols)
                                           : t.Uniform(t.dtype(), g.count() * g.a_cols, g.b_cols));
      std::vector<int32_t> host_offsets;
      const Groups groups = g.Upload(t, host_offsets, form == Transposed::kNo);
      const View c = t.Input(Matrix(t.dtype(), g.rows(), g.b_cols));
      t.Writable(c.Rows(0, g.rows() - g.spare_rows), ToleranceOf(t, g.a_cols));
      t->gemm(t.products()).GroupedGemm(a, b, form, groups, c);
    });
  }
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    const std::string name = fmt::format("GroupedOuterProduct_{}{}", g.name, Suffix(write));
    cases.Add(name, kEveryPrecision | g.variants, [=](Trial& t) {
      const View a = t.Input(g.Rows(t, g.a_cols));
      const View b = t.Input(g.Rows(t, g.b_cols));
      std::vector<int32_t> host_offsets;
      const Groups groups = g.Upload(t, host_offsets, write == Write::kAdd);
      const View c = t.Output(DType::kF32, g.count() * g.a_cols, g.b_cols, kExact, write);
      for (int64_t i = 0; i < g.count(); ++i) {
        t.Writable(c.Rows(i * g.a_cols, g.a_cols), ToleranceOf(t, g.sizes[i]));
      }
      t->gemm(t.products()).GroupedOuterProduct(a, b, groups, c, write);
    });
  }
}

}  // namespace

void AddGemmCases(Cases& cases) {
  for (const GemmShape p : {GemmShape{33, 17, 9},
                            {8, 24, 16, kUnaligned},
                            {16, 8, 24, 0, 3},
                            {24, 64, 8, 0, 8},
                            {5, 3, 0, 0, 1},
                            {600, 530, 300, kLarge}}) {
    for (const Transposed a_form : kForms) {
      for (const Transposed b_form : kForms) {
        const bool large = p.variants == kLarge;
        for (const Write write : {Write::kReplace, Write::kAdd}) {
          if (!large || write == Write::kReplace) AddGemm(cases, p, a_form, b_form, write, false);
          if (!large || write == Write::kAdd) AddGemm(cases, p, a_form, b_form, write, true);
        }
      }
    }
  }
  // Vectors, empty results, and the lopsided shapes of routers and of decoding.
  for (const GemmShape p : {GemmShape{1, 70, 19},
                            {19, 1, 70},
                            {7, 5, 1},
                            {1, 1, 1},
                            {0, 5, 3},
                            {5, 0, 3},
                            {8, 72, 4100, kLarge},
                            {2100, 8, 72, kLarge},
                            {1, 4100, 264, kLarge}}) {
    for (const Transposed a_form : kForms) {
      for (const Transposed b_form : kForms) {
        AddGemm(cases, p, a_form, b_form, a_form == b_form ? Write::kAdd : Write::kReplace, false);
      }
    }
  }
}

void AddGroupedGemmCases(Cases& cases) {
  const Grouping groupings[] = {
      {"ragged", {0, 1, 127, 0, 129, 0}, 0, 13, 7},
      {"ragged_with_spare_rows", {0, 129, 1, 0, 127, 0}, 6, 16, 64},
      {"small", {3, 0, 10}, 2, 24, 8, kUnaligned},
      {"all_in_first", {40, 0, 0}, 0, 64, 24},
      {"all_in_last", {0, 0, 40}, 1, 9, 31},
      {"one_group", {17}, 0, 8, 5},
      {"many_groups", std::vector<int32_t>(67, 2), 3, 8, 16},
      {"only_spare_rows", {0, 0}, 5, 8, 3},
      {"no_rows", {0, 0, 0}, 0, 8, 16},
      {"one_heavy_group", {3, 1100, 0, 260}, 70, 136, 264, kLarge},
      {"even_groups", {300, 257, 256, 255, 290}, 0, 531, 67, kLarge},
  };
  for (const Grouping& grouping : groupings) AddGroupedMatMuls(cases, grouping);
}

}  // namespace starmoe::selftest
