#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class MatMuls final : public GemmKernels {
  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    const int64_t depth = a_form == Transposed::kYes ? a.rows : a.cols;
    const auto entry = [&](int64_t i, int64_t j) {
      return Sum(depth, [&](int64_t k) { return At(a, a_form, i, k) * At(b, b_form, k, j); });
    };
    Define(c, entry, write);
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    for (int64_t g = 0; g < groups.count(); ++g) {
      Gemm(RowsOfGroup(a, groups.offsets, g), Transposed::kNo, Stacked(b, groups, g), b_form,
           RowsOfGroup(c, groups.offsets, g), Write::kReplace);
    }
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    for (int64_t g = 0; g < groups.count(); ++g) {
      Gemm(RowsOfGroup(a, groups.offsets, g), Transposed::kYes, RowsOfGroup(b, groups.offsets, g),
           Transposed::kNo, Stacked(c, groups, g), write);
    }
  }

  static double At(View x, Transposed form, int64_t i, int64_t j) {
    return form == Transposed::kYes ? Get(x, j, i) : Get(x, i, j);
  }

  static View Stacked(View x, const Groups& groups, int64_t g) {
    const int64_t rows = x.rows / groups.count();
    return x.Rows(g * rows, rows);
  }
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels() { return std::make_unique<MatMuls>(); }

}  // namespace starmoe::reference
