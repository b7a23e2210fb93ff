#include <cmath>
#include <numeric>

#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

struct RowGroups {
  const char* name;
  std::vector<int32_t> sizes;  // Empty if the offsets are to be null.
  int64_t rows, cols;          // Any rows beyond the sizes are in no group.
  unsigned variants = 0;

  int64_t count() const { return sizes.empty() ? 1 : std::ssize(sizes); }
  int64_t used() const { return sizes.empty() ? rows : std::reduce(sizes.begin(), sizes.end()); }

  View Offsets(Trial& t) const {
    if (sizes.empty()) return {};
    Matrix offsets(DType::kI32, 1, count() + 1, 0);
    std::partial_sum(sizes.begin(), sizes.end(), offsets.values.begin() + 1);
    return t.Input(offsets);
  }
};

void AddBiases(Cases& cases, const RowGroups& g) {
  cases.Add(fmt::format("AddBias_{}", g.name), kBothTypes | g.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(t.dtype(), g.rows, g.cols));
    const View bias = t.Input(t.Uniform(kF32, g.count(), g.cols));
    t.Writable(x.Rows(0, g.used()), kExact);
    t->encoder().AddBias(x, {bias, g.Offsets(t)}, {});
  });
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    const std::string name = fmt::format("SumRows_{}{}", g.name, Suffix(write));
    cases.Add(name, kBothTypes | g.variants, [=](Trial& t) {
      Matrix values = t.Uniform(t.dtype(), g.rows, g.cols);
      values.Poison(g.used(), g.rows - g.used());
      const View x = t.Input(values);
      const View sums = t.Output(kF32, g.count(), g.cols, SignedSum(g.rows), write);
      for (int64_t i = 0; i < std::ssize(g.sizes); ++i) {
        t.Writable(sums.Rows(i, 1), SignedSum(g.sizes[i]));
      }
      t->encoder().SumRows(x, g.Offsets(t), sums, write);
    });
  }
}

// Whole epilogues, with dropout and a residual.
void AddEpilogues(Cases& cases, const RowGroups& g) {
  const auto add = [&](const std::string& kernel, bool biased, auto call) {
    cases.Add(fmt::format("{}_{}", kernel, g.name), kBothTypes | g.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(t.dtype(), g.rows, g.cols)),
                 other = t.Input(t.Uniform(t.dtype(), g.rows, g.cols));
      const View bias = biased ? t.Input(t.Uniform(kF32, g.count(), g.cols)) : View();
      const Epilogue epilogue = {bias, g.Offsets(t), t.Dropout(0.3F, g.rows)};
      const auto output = [&](View y) {
        t.Writable(y.Rows(0, g.used()), SignedSum(2, /*size=*/3));
        return y;
      };
      call(t->encoder(), epilogue, x, other, output);
    });
  };
  for (const bool biased : {false, true}) {
    add(biased ? "AddBias_residual" : "AddBias_residual_alone", biased,
        [](EncoderKernels& kernels, const Epilogue& epilogue, View x, View other, auto output) {
          kernels.AddBias(output(x), epilogue, other);
        });
  }
  for (const DropPlace place : {DropPlace::kBefore, DropPlace::kAfter}) {
    const std::string where = place == DropPlace::kBefore ? "_dropout_before" : "_dropout_after";
    add("Gelu" + where, true,
        [=](EncoderKernels& kernels, const Epilogue& epilogue, View x, View y, auto output) {
          kernels.Gelu(x, epilogue, place, output(y));
        });
    add("GeluBackward" + where, true,
        [=](EncoderKernels& kernels, const Epilogue& epilogue, View x, View d_y, auto output) {
          kernels.GeluBackward(x, epilogue, place, d_y, output(x));
        });
  }
}

// Inputs lie within ±reach.
void AddGelu(Cases& cases, Extent e, int reach, int64_t spare_rows = 0) {
  const int64_t used = e.rows - spare_rows;
  RowGroups rows{"", {}, e.rows, e.cols};
  if (spare_rows > 0) rows.sizes = {static_cast<int32_t>(used)};
  const auto named = [=](std::string_view kernel) {
    return fmt::format("{}_reach{}_spare{}", e.Named(kernel), reach, spare_rows);
  };
  // The bound is relative even in the tail, which is exp(-x^2 / 2) until it underflows near -13.
  const double tail = std::min(reach, 13);
  const Tolerance of_value{ExpError(tail * tail / 2), 1e-35};
  cases.Add(named("Gelu"), kBothTypes | e.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(t.dtype(), e.rows, e.cols, -reach, reach));
    const View y = t.Input(Matrix(t.dtype(), e.rows, e.cols));
    t.Writable(y.Rows(0, used), of_value);
    t->encoder().Gelu(x, {.offsets = rows.Offsets(t)}, DropPlace::kAfter, y);
  });
  for (const std::string_view into : {"d_x", "x", "d_y"}) {
    const std::string kernel = fmt::format("GeluBackward_into_{}", into);
    cases.Add(named(kernel), kBothTypes | e.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(t.dtype(), e.rows, e.cols, -reach, reach));
      const View d_y = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
      const View d_x = into == "x"     ? x
                       : into == "d_y" ? d_y
                                       : t.Input(Matrix(t.dtype(), e.rows, e.cols));
      t.Writable(d_x.Rows(0, used), SignedSum(2));  // The slope's two terms cancel near -0.75.
      t->encoder().GeluBackward(x, {.offsets = rows.Offsets(t)}, DropPlace::kAfter, d_y, d_x);
    });
  }
}

void AddDropout(Cases& cases, Extent e, int percent, int64_t spare_rows = 0) {
  for (const DropUnit unit : {DropUnit::kElement, DropUnit::kRow}) {
    for (const bool in_place : {false, true}) {
      const std::string name = fmt::format("{}_{}_percent_of_{}_spare{}{}", e.Named("Dropout"),
                                           percent, unit == DropUnit::kRow ? "rows" : "elements",
                                           spare_rows, in_place ? "_in_place" : "");
      cases.Add(name, kBothTypes | e.variants, [=](Trial& t) {
        const View x = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
        const DropoutMask mask = t.Dropout(percent / 100.0F, e.rows);
        const View y = in_place ? x : t.Input(Matrix(t.dtype(), e.rows, e.cols));
        t.Writable(y.Rows(0, e.rows - spare_rows), {.relative = 4 * kFp32Rounding});
        t->encoder().Dropout(x, mask, unit, y, t.UsedRows(e.rows, spare_rows));
      });
    }
  }
}

void AddExtractPatches(Cases& cases, int64_t images, int64_t side, int64_t patch,
                       unsigned variants = 0) {
  const std::string name = fmt::format("ExtractPatches_b{}_s{}_p{}", images, side, patch);
  cases.Add(name, kBothTypes | variants, [=](Trial& t) {
    Matrix colours(DType::kI32, images * side, side);
    // Half are negative, so that the fourth byte is not zero.
    for (float& colour : colours.values) colour = t.DrawIndex(1 << 25) - (1 << 24);
    const PixelScale scale{{0.0171F, 0.0175F, 0.0078F}, {-2.12F, -2.04F, -1}};
    const View pixels = t.Input(colours);
    const int64_t rows = images * (side / patch) * (side / patch);
    t->encoder().ExtractPatches(pixels, patch, scale,
                                t.Output(t.dtype(), rows, 3 * patch * patch, SignedSum(2)));
  });
}

}  // namespace

void AddEncoderCases(Cases& cases) {
  const RowGroups groupings[] = {
      {"ungrouped", {}, 7, 13},
      {"ungrouped_tall", {}, 531, 24},
      {"ungrouped_wide", {}, 3, 1032},
      {"ungrouped_without_rows", {}, 0, 8},
      {"without_columns", {}, 3, 0},
      {"ragged", {0, 1, 127, 0, 129, 0}, 257, 13},
      {"small_with_spare_rows", {3, 0, 10}, 15, 64, kUnaligned},
      {"many_groups", std::vector<int32_t>(67, 2), 137, 8},
      {"only_spare_rows", {0, 0}, 5, 3},
      {"ungrouped_large", {}, 1100, 531, kLarge},
      {"one_heavy_group", {3, 1100, 0, 260}, 1400, 776, kLarge},
  };
  for (const RowGroups& grouping : groupings) {
    AddBiases(cases, grouping);
    if (grouping.rows * grouping.cols < 4000) AddEpilogues(cases, grouping);
  }

  for (const Extent e :
       {Extent{7, 13}, {3, 64, kUnaligned}, {1, 1}, {0, 8}, {3, 0}, {700, 531, kLarge}}) {
    AddGelu(cases, e, 4);
    AddDropout(cases, e, 30);
  }
  for (const int reach : {1, 13, 1000}) AddGelu(cases, {9, 264}, reach);
  for (const int percent : {0, 10, 95}) AddDropout(cases, {41, 24}, percent);
  for (const int64_t spare_rows : {3, 7}) {
    AddGelu(cases, {7, 24}, 4, spare_rows);
    AddDropout(cases, {7, 24}, 50, spare_rows);
  }

  AddExtractPatches(cases, 2, 15, 5);
  AddExtractPatches(cases, 2, 16, 8, kUnaligned);
  AddExtractPatches(cases, 3, 2, 1);
  AddExtractPatches(cases, 1, 19, 19);
  AddExtractPatches(cases, 0, 8, 4);
  AddExtractPatches(cases, 2, 224, 16, kLarge);
  AddExtractPatches(cases, 2, 224, 32, kLarge);
}

}  // namespace starmoe::selftest
