#include <cmath>

#include "engine/reference/reference_backend.h"
#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

void AddRmsNorm(Cases& cases, Extent e) {
  cases.Add(e.Named("RmsNorm"), kBothTypes | e.variants, [=](Trial& t) {
    Matrix rows = t.Uniform(t.dtype(), e.rows, e.cols);
    for (int64_t d = 0; d < e.cols && e.rows > 2; ++d) {
      rows(1, d) = 0;  // Here eps decides, and in the next row it matters.
      rows(2, d) *= 0x1p-8F;
    }
    const Tolerance tolerance{.relative = PositiveSumError(e.cols)};
    const View x = t.Input(rows), weight = t.Input(t.Uniform(kF32, 1, e.cols));
    const View y = t.Output(t.dtype(), e.rows, e.cols, tolerance);
    t->norm().RmsNorm(x, weight, 1e-5F, y, t.Output(kF32, e.rows, 1, tolerance));
  });
  cases.Add(e.Named("AddRmsNorm"), kBothTypes | e.variants, [=](Trial& t) {
    // The terms are multiples of 1/64, so that the sum is exact in bf16 too.
    const auto term = [&] {
      Matrix x = t.Uniform(t.dtype(), e.rows, e.cols);
      for (float& value : x.values) value = std::round(64 * value) / 64;
      return t.Input(x);
    };
    const Tolerance tolerance{.relative = PositiveSumError(e.cols)};
    const View a = term(), b = term(), weight = t.Input(t.Uniform(kF32, 1, e.cols));
    const View sum = t.Output(t.dtype(), e.rows, e.cols, kExact);
    const View y = t.Output(t.dtype(), e.rows, e.cols, tolerance);
    t->norm().AddRmsNorm(a, b, sum, weight, 1e-5F, y, t.Output(kF32, e.rows, 1, tolerance));
  });
}

// An eps of 1/4 keeps inverse_rms below 2, and so bounds every term.
void AddRmsNormBackward(Cases& cases, Extent e, Write write) {
  cases.Add(e.Named("RmsNormBackward") + Suffix(write), kBothTypes | e.variants, [=](Trial& t) {
    Matrix rows = t.Uniform(t.dtype(), e.rows, e.cols), gains = t.Uniform(kF32, 1, e.cols);
    Matrix y(t.dtype(), e.rows, e.cols), saved(kF32, e.rows, 1);
    NewReferenceBackend()->norm().RmsNorm(rows.Wide(), gains.Wide(), 0.25F, y.Wide(), saved.Wide());
    const View x = t.Input(rows), weight = t.Input(gains), inverse_rms = t.Input(saved);
    const View d_y = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
    const View d_x = t.Output(t.dtype(), e.rows, e.cols, SignedSum(3, 2), write);
    const View d_weight = t.Output(kF32, 1, e.cols, SignedSum(e.rows, 2), Write::kAdd);
    t->norm().RmsNormBackward(x, weight, inverse_rms, d_y, d_x, write, d_weight);
  });
}

// Rows lie within 1 of `center`. An eps of 1/4 keeps the inverse deviation below 2.
void AddLayerNorm(Cases& cases, Extent e, int center = 0) {
  const auto named = [=](const char* kernel) {
    return fmt::format("{}_about{}", e.Named(kernel), center);
  };
  cases.Add(named("LayerNorm"), kBothTypes | e.variants, [=](Trial& t) {
    Matrix rows = t.Uniform(t.dtype(), e.rows, e.cols, center - 1, center + 1);
    for (int64_t d = 0; d < e.cols && e.rows > 2; ++d) rows(1, d) = center;  // Here eps decides.
    const double error = PositiveSumError(e.cols), mean_error = error * (center + 1);
    const View x = t.Input(rows), weight = t.Input(t.Uniform(kF32, 1, e.cols));
    const View bias = t.Input(t.Uniform(kF32, 1, e.cols));
    const View y = t.Output(t.dtype(), e.rows, e.cols, {error, 2 * mean_error});
    const View moments = t.Output(kF32, e.rows, 2, {.absolute = mean_error});
    t.Writable(moments.Columns(1, 1), {.relative = error});
    t->norm().LayerNorm(x, weight, bias, 0.25F, y, moments);
  });
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    cases.Add(named("LayerNormBackward") + Suffix(write), kBothTypes | e.variants, [=](Trial& t) {
      Matrix rows = t.Uniform(t.dtype(), e.rows, e.cols, center - 1, center + 1);
      Matrix gains = t.Uniform(kF32, 1, e.cols), zeros(kF32, 1, e.cols, 0);
      Matrix y(t.dtype(), e.rows, e.cols), saved(kF32, e.rows, 2);
      NewReferenceBackend()->norm().LayerNorm(rows.Wide(), gains.Wide(), zeros.Wide(), 0.25F,
                                              y.Wide(), saved.Wide());
      const View x = t.Input(rows), weight = t.Input(gains), moments = t.Input(saved);
      const View d_y = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
      const View d_x = t.Output(t.dtype(), e.rows, e.cols, SignedSum(3, 2), write);
      const View d_weight = t.Output(kF32, 1, e.cols, SignedSum(e.rows, 2), Write::kAdd);
      const View d_bias = t.Output(kF32, 1, e.cols, SignedSum(e.rows), Write::kAdd);
      t->norm().LayerNormBackward(x, weight, moments, d_y, d_x, write, d_weight, d_bias);
    });
  }
}

// Logits lie within 8 of `center`.
void AddCrossEntropy(Cases& cases, Extent e, float center, float gradient_scale, float cap = 0) {
  const std::string name =
      fmt::format("{}{}{}{}", e.Named("CrossEntropy"), cap > 0 ? "_capped" : "",
                  center == 0  ? ""
                  : center > 0 ? "_high"
                               : "_low",
                  gradient_scale == 0 ? "_loss_only" : "");
  cases.Add(name, kBothTypes | e.variants, [=](Trial& t) {
    Matrix classes(DType::kI32, 1, e.rows);
    for (int64_t i = 0; i < e.rows; ++i) {
      const int64_t choices[] = {e.cols - 1, -1, 0, t.DrawIndex(e.cols), t.DrawIndex(e.cols)};
      classes(0, i) = choices[i % 5];
    }
    Matrix values = t.Uniform(t.dtype(), e.rows, e.cols, center - 8, center + 8);
    if (e.rows > 2 && center != 0) values(2, e.cols / 2) += 100;  // Far above a running maximum.
    const double reach = center == 0 ? 16 : std::abs(center) + 116;
    const double error = ExpError(reach) + PositiveSumError(e.cols);

    const View logits = t.Input(values, /*gap=*/e.cols % 2 * 7), targets = t.Input(classes);
    const View losses = t.Output(kF32, 1, e.rows, {.absolute = error});
    for (int64_t i = 0; i < e.rows; ++i) {
      const auto target = static_cast<int64_t>(classes(0, i));
      if (target == -1) t.Writable(losses.Columns(i, 1), kExact);
      if (gradient_scale == 0) continue;
      const View row = t.Writable(logits.Rows(i, 1), {.relative = error});
      if (target != -1) t.Writable(row.Columns(target, 1), {.absolute = error * gradient_scale});
    }
    t->loss().CrossEntropy(logits, cap, targets, gradient_scale, losses);
  });
}

void AddAddSquares(Cases& cases, Extent e) {
  cases.Add(e.Named("AddSquares"), kFp32 | e.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(kF32, 1, e.cols));
    const View total = t.Input(Matrix(kF32, 1, 1, 1.5F + e.cols / 8.0F));
    t->optimizer().AddSquares(x, t.Writable(total, {.relative = PositiveSumError(e.cols)}));
  });
}

// Gradients and means lie within ±size, and no update is above 1. Only bf16 has a rounded copy.
void AddAdamW(Cases& cases, const std::string& name, Extent e, float size, float squares = 100) {
  cases.Add(name, kBothTypes | e.variants, [=](Trial& t) {
    const AdamWStep step{.clip_norm = 7,
                         .beta1 = 0.9F,
                         .one_minus_beta1 = 0.1F,
                         .beta2 = 0.95F,
                         .one_minus_beta2 = 0.05F,
                         .decay = 0.98F,
                         .step_size = 0.2F,
                         .variance_scale = 2.3F,
                         .eps = 1e-8F};
    const auto state = [&](float low, float high) {
      return t.Input(t.Uniform(kF32, 1, e.cols, low, high));
    };
    const Tolerance of_weight{.absolute = 12 * kFp32Rounding};
    const View gradient = state(-size, size);
    const View mean = t.Writable(state(-size, size), SignedSum(1, size));
    const View variance =
        t.Writable(state(size * size / 100, size * size), {.relative = 8 * kFp32Rounding});
    const View weight = t.Writable(state(-1, 1), of_weight);
    const View rounded =
        t.dtype() == kF32 ? View() : t.Output(t.dtype(), 1, e.cols, of_weight, Write::kAdd);
    t->optimizer().AdamW(step, t.Input(Matrix(kF32, 1, 1, squares)), gradient, mean, variance,
                         weight, rounded);
  });
}

// The gradient and the state are strided, as one matrix of each fused weight is.
void AddMuon(Cases& cases, const std::string& suffix, Extent e, float size, float squares = 100) {
  static constexpr MuonStep kStep{.clip_norm = 7,
                                  .momentum = 0.95F,
                                  .one_minus_momentum = 0.05F,
                                  .decay = 0.98F,
                                  .step_size = 0.2F};
  static constexpr int64_t kGap = 8;
  cases.Add(e.Named("MuonMomentum") + suffix, kBothTypes | e.variants, [=](Trial& t) {
    const auto state = [&] { return t.Input(t.Uniform(kF32, e.rows, e.cols, -size, size), kGap); };
    const View gradient = state();
    const View momentum = t.Writable(state(), SignedSum(1, size));
    const auto cols = static_cast<double>(e.cols);
    const View direction = t.Output(t.dtype(), e.rows, e.cols,
                                    {PositiveSumError(cols), 8 * kFp32Rounding / std::sqrt(cols)});
    t->optimizer().MuonMomentum(kStep, t.Input(Matrix(kF32, 1, 1, squares)), gradient, momentum,
                                direction);
  });
  cases.Add(e.Named("MuonUpdate") + suffix, kBothTypes | e.variants, [=](Trial& t) {
    const View direction = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
    const View weight = t.Writable(t.Input(t.Uniform(kF32, e.rows, e.cols), kGap), SignedSum(1));
    const View rounded = t.dtype() == kF32
                             ? View()
                             : t.Output(t.dtype(), e.rows, e.cols, SignedSum(1), Write::kAdd, kGap);
    t->optimizer().MuonUpdate(kStep, t.Input(Matrix(kF32, 1, 1, squares)), direction, weight,
                              rounded);
  });
}

void AddNewtonSchulzFactor(Cases& cases, Extent e) {
  cases.Add(e.Named("NewtonSchulzFactor"), kBothTypes | e.variants, [=](Trial& t) {
    const View gram = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
    t->optimizer().NewtonSchulzFactor(
        gram, t.Output(t.dtype(), e.rows, e.cols, SignedSum(1, 10), Write::kAdd));
  });
}

}  // namespace

void AddNormCases(Cases& cases) {
  for (const Extent e : {Extent{7, 13},
                         {3, 64, kUnaligned},
                         {131, 24},
                         {4, 1},
                         {3, 1032},
                         {0, 8},
                         {1100, 531, kLarge},
                         {70, 8200, kLarge}}) {
    AddRmsNorm(cases, e);
    AddRmsNormBackward(cases, e, Write::kReplace);
    AddRmsNormBackward(cases, e, Write::kAdd);
    AddLayerNorm(cases, e);
  }
  AddLayerNorm(cases, {5, 77}, 50);  // The mean square less the squared mean would lose 3 digits.
}

void AddLossCases(Cases& cases) {
  for (const Extent e : {Extent{7, 13},
                         {5, 64, kUnaligned},
                         {3, 1},
                         {4, 1031},
                         {3, 2056},
                         {0, 8},
                         {9, 40000, kLarge},
                         {5, 50257, kLarge},
                         {1100, 264, kLarge}}) {
    AddCrossEntropy(cases, e, 0, 0.3F);
    AddCrossEntropy(cases, e, 0, 0);
  }
  for (const float scale : {0.0F, 0.3F}) AddCrossEntropy(cases, {6, 1031}, 0, scale, /*cap=*/7);
  for (const float center : {-120.0F, 120.0F}) AddCrossEntropy(cases, {6, 301}, center, 0.3F);
}

void AddOptimizerCases(Cases& cases) {
  for (const Extent e :
       {Extent{1, 0}, {1, 1}, {1, 64, kUnaligned}, {1, 1031}, {1, 5000}, {1, 1200007, kLarge}}) {
    AddAddSquares(cases, e);
    AddAdamW(cases, e.Named("AdamW"), e, 1);
  }
  AddAdamW(cases, "AdamW_near_eps", {1, 67}, 1e-8F);
  AddAdamW(cases, "AdamW_zero_gradient", {1, 67}, 0);
  AddAdamW(cases, "AdamW_unclipped", {1, 67}, 1, 25);
  AddAdamW(cases, "AdamW_infinite_norm", {1, 67}, 1, kInfinity);
  AddAdamW(cases, "AdamW_nan_norm", {1, 67}, 1, kNaN);
  for (const Extent e :
       {Extent{3, 13}, {2, 64, kUnaligned}, {0, 8}, {2, 2056}, {3, 40008, kLarge}}) {
    AddMuon(cases, "", e, 1);
  }
  AddMuon(cases, "_below_least_norm", {2, 67}, 1e-9F);
  AddMuon(cases, "_zero_gradient", {2, 67}, 0);
  AddMuon(cases, "_unclipped", {2, 67}, 1, 25);
  AddMuon(cases, "_infinite_norm", {2, 67}, 1, kInfinity);
  AddMuon(cases, "_nan_norm", {2, 67}, 1, kNaN);
  for (const Extent e :
       {Extent{39, 13}, {32, 16, kUnaligned}, {3, 1}, {0, 8}, {1040, 520, kLarge}}) {
    AddNewtonSchulzFactor(cases, e);
  }
}

}  // namespace starmoe::selftest
