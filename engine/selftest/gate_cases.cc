#include <cmath>

#include "engine/reference/reference_backend.h"
#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

struct GateShape {
  int64_t tokens, experts, width;
  unsigned variants = 0;

  std::string Named(std::string_view kernel) const {
    return fmt::format("{}_t{}_e{}_d{}", kernel, tokens, experts, width);
  }
};

void AddGateGemms(Cases& cases, GateShape s) {
  using enum Transposed;
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    cases.Add(s.Named("GateGemm_logits") + Suffix(write), kBf16 | s.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(t.dtype(), s.tokens, s.width)),
                 gate = t.Input(t.Uniform(kF32, s.experts, s.width));
      t->gate().GateGemm(x, kNo, gate, kYes,
                         t.Output(kF32, s.tokens, s.experts, SignedSum(s.width), write), write);
    });
    cases.Add(s.Named("GateGemm_d_gate") + Suffix(write), kBf16 | s.variants, [=](Trial& t) {
      const View d = t.Input(t.Uniform(kF32, s.tokens, s.experts)),
                 x = t.Input(t.Uniform(t.dtype(), s.tokens, s.width));
      t->gate().GateGemm(d, kYes, x, kNo,
                         t.Output(kF32, s.experts, s.width, SignedSum(s.tokens), write), write);
    });
    cases.Add(s.Named("GateGemm_d_x") + Suffix(write), kBf16 | s.variants, [=](Trial& t) {
      const View d = t.Input(t.Uniform(kF32, s.tokens, s.experts)),
                 gate = t.Input(t.Uniform(kF32, s.experts, s.width));
      t->gate().GateGemm(d, kNo, gate, kNo,
                         t.Output(t.dtype(), s.tokens, s.width, SignedSum(s.experts), write),
                         write);
    });
  }
}

// Scores are whole numbers within ±reach, so that some tie.
void AddSelection(Cases& cases, GateShape s, TopKRule rule, int reach) {
  const std::string how =
      fmt::format("_k{}_reach{}{}", rule.k, reach, rule.normalized ? "_normalized" : "");
  const double error = ExpError(2 * reach) + 2 * PositiveSumError(s.experts);
  const auto draw_scores = [=](Trial& t) {
    Matrix scores(kF32, s.tokens, s.experts);
    for (float& score : scores.values) score = std::round(t.Draw(-reach, reach));
    return scores;
  };
  cases.Add(s.Named("SelectTopK") + how, kFp32 | s.variants, [=](Trial& t) {
    const View scores = t.Input(draw_scores(t)), mask = t.Output(kF32, s.tokens, s.experts, kExact);
    const View weights = t.Output(kF32, s.tokens, s.experts, {.relative = error});
    const View sums = t.Output(kF32, 2, s.experts, kExact);
    t.Writable(sums.Rows(0, 1),
               {.relative = error + PositiveSumError(s.tokens), .absolute = 1e-30});
    t->gate().SelectTopK(rule, scores, mask, weights, sums);
  });
  cases.Add(s.Named("SelectTopK_given") + how, kFp32 | s.variants, [=](Trial& t) {
    Matrix scores = draw_scores(t), mask = scores;
    NewReferenceBackend()->routing().TopK(scores.Wide(), std::max<int64_t>(1, rule.k - 1),
                                          mask.Wide());
    const View in = t.Input(scores), given = t.Input(mask),
               weights = t.Output(kF32, s.tokens, s.experts, {.relative = error});
    const View sums = t.Output(kF32, 2, s.experts,
                               {.relative = error + PositiveSumError(s.tokens), .absolute = 1e-30});
    t->gate().SelectTopK({0, rule.normalized, rule.sum_scale}, in, given, weights, sums);
  });
  for (const std::string_view from : {"_weights", "_sums", "_both_add"}) {
    cases.Add(
        s.Named("SelectTopKBackward") + how + std::string(from), kFp32 | s.variants, [=](Trial& t) {
          Matrix scores = draw_scores(t), mask = scores, weights = scores, sums(kF32, 2, s.experts);
          NewReferenceBackend()->gate().SelectTopK(rule, scores.Wide(), mask.Wide(), weights.Wide(),
                                                   sums.Wide());
          const View in = t.Input(scores), saved = t.Input(weights);
          const View d_weights =
              from != "_sums" ? t.Input(t.Uniform(kF32, s.tokens, s.experts)) : View();
          const View d_sums = from != "_weights" ? t.Input(t.Uniform(kF32, 1, s.experts)) : View();
          const Write write = from == "_both_add" ? Write::kAdd : Write::kReplace;
          t->gate().SelectTopKBackward(
              rule, in, saved, d_weights, d_sums,
              t.Output(kF32, s.tokens, s.experts, {.absolute = error}, write), write);
        });
  }
}

void AddHebbian(Cases& cases, GateShape s) {
  const auto unit = static_cast<float>(std::sqrt(3.0 / static_cast<double>(s.width)));
  cases.Add(s.Named("HebbianSums"), kBothTypes | s.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(t.dtype(), s.tokens, s.width));
    const View basis = t.Input(t.Uniform(kF32, s.experts, s.width, -unit, unit));
    // Each sum has a part that grows with the tokens, and one of random sign.
    const Tolerance tolerance = {PositiveSumError(s.tokens),
                                 SignedSum(s.tokens + s.width).absolute};
    t->gate().HebbianSums(x, basis, t.Output(kF32, s.experts, s.width, tolerance));
  });
  for (const bool scale_free : {false, true}) {
    cases.Add(s.Named(scale_free ? "HebbianUpdate_scale_free" : "HebbianUpdate"),
              kFp32 | s.variants, [=](Trial& t) {
                // As in training, a row of the sums lies mostly along its row of the basis.
                const Matrix rows = t.Uniform(kF32, s.experts, s.width, -unit, unit);
                Matrix values = t.Uniform(kF32, s.experts, s.width, -unit, unit);
                for (size_t i = 0; i < values.values.size(); ++i)
                  values.values[i] += 8 * rows.values[i];
                const View sums = t.Input(values), basis = t.Input(rows);
                const View next =
                    t.Output(kF32, s.experts, s.width, {.absolute = PositiveSumError(s.width)});
                t->gate().HebbianUpdate({0.25F, 0.1F, scale_free}, sums, basis, next);
              });
  }
}

}  // namespace

void AddGateCases(Cases& cases) {
  for (const GateShape s : {GateShape{9, 8, 24, kUnaligned},
                            {131, 5, 13},
                            {70, 19, 264},
                            {1, 1, 8},
                            {0, 4, 16},
                            {2100, 8, 136, kLarge},
                            {300, 64, 2056, kLarge}}) {
    AddGateGemms(cases, s);
    AddHebbian(cases, s);
  }
  for (const bool normalized : {false, true}) {
    for (const int reach : {3, 200})
      AddSelection(cases, {33, 8, 0, kUnaligned}, {2, normalized, 0.3F}, reach);
    AddSelection(cases, {9, 1, 0}, {1, normalized, 0.3F}, 3);
    AddSelection(cases, {17, 5, 0}, {5, normalized, 0.3F}, 3);
    AddSelection(cases, {8, 131, 0}, {9, normalized, 0.3F}, 8);
    AddSelection(cases, {0, 8, 0}, {2, normalized, 0.3F}, 3);
    AddSelection(cases, {1100, 64, 0, kLarge}, {8, normalized, 0.3F}, 8);
  }
}

}  // namespace starmoe::selftest
