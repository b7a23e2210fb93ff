#include <cmath>

#include "engine/reference/reference_backend.h"
#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

// Each sequence's positions count from `first`, and from 0 again at every `document`-th row.
Matrix PositionsOf(int64_t batch, int64_t length, int64_t document, int64_t first = 0) {
  Matrix positions(kI32, 1, batch * length);
  for (int64_t row = 0; row < positions.cols; ++row) {
    positions(0, row) = row % length == 0     ? first
                        : row % document == 0 ? 0
                                              : positions(0, row - 1) + 1;
  }
  return positions;
}

void AddConvolution(Cases& cases, Extent e, int64_t taps, int64_t document) {
  const auto named = [=](const char* kernel) {
    return fmt::format("{}_w{}", e.Named(kernel), taps);
  };
  cases.Add(named("Convolution"), kFp32 | e.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(kF32, e.rows, e.cols)),
               weight = t.Input(t.Uniform(kF32, e.cols, taps));
    const View positions = t.Input(PositionsOf(1, e.rows, document));
    t->recurrence().Convolution(x, weight, positions,
                                t.Output(kF32, e.rows, e.cols, SignedSum(taps)));
  });
  cases.Add(named("ConvolutionBackward"), kFp32 | e.variants, [=](Trial& t) {
    const View x = t.Input(t.Uniform(kF32, e.rows, e.cols)),
               weight = t.Input(t.Uniform(kF32, e.cols, taps));
    const View positions = t.Input(PositionsOf(1, e.rows, document));
    const View d_y = t.Input(t.Uniform(kF32, e.rows, e.cols));
    const View d_x = t.Output(kF32, e.rows, e.cols, SignedSum(taps));
    const View d_weight = t.Output(kF32, e.cols, taps, SignedSum(e.rows + 1), Write::kAdd);
    t->recurrence().ConvolutionBackward(x, weight, positions, d_y, d_x, d_weight);
  });
}

// Queries and keys are of about unit length, which keeps the state's entries below about 1.
struct DeltaRuleCase {
  DeltaRuleShape shape;
  int64_t document;
  unsigned variants = 0;

  int64_t rows() const { return shape.batch * shape.length; }
  int64_t key_cols() const { return shape.key_heads * shape.key_dim; }
  int64_t value_cols() const { return shape.value_heads * shape.value_dim; }
  int64_t packed_cols() const { return 2 * key_cols() + value_cols(); }

  std::string Named(const char* kernel) const {
    return fmt::format("{}_b{}_t{}_h{}_{}_d{}_{}", kernel, shape.batch, shape.length,
                       shape.key_heads, shape.value_heads, shape.key_dim, shape.value_dim);
  }

  Qkv Split(View packed) const {
    return {packed.Columns(0, key_cols()), packed.Columns(key_cols(), key_cols()),
            packed.Columns(2 * key_cols(), value_cols())};
  }

  struct Inputs {
    Matrix packed, rate, log_decay, positions;
  };

  Inputs Draw(Trial& t, int64_t first_position) const {
    Matrix packed = t.Uniform(kF32, rows(), packed_cols());
    const auto shrink = static_cast<float>(std::sqrt(2.0 / static_cast<double>(shape.key_dim)));
    for (int64_t i = 0; i < rows(); ++i) {
      for (int64_t j = 0; j < 2 * key_cols(); ++j) packed(i, j) *= shrink;
    }
    return {packed, t.Uniform(kF32, rows(), shape.value_heads, 0, 1),
            t.Uniform(kF32, rows(), shape.value_heads, -0.3F, 0),
            PositionsOf(shape.batch, shape.length, document, first_position)};
  }

  std::pair<DeltaRuleShape, DeltaRuleInputs> Place(Trial& t, const Inputs& in) const {
    DeltaRuleShape placed = shape;
    placed.positions = t.Input(in.positions);
    return {placed, {Split(t.Input(in.packed)), t.Input(in.rate), t.Input(in.log_decay)}};
  }
};

void AddDeltaRule(Cases& cases, const DeltaRuleCase& c) {
  // The decay forgets a rounding within some ten tokens.
  const Tolerance of_keys = SignedSum(8 + std::sqrt(c.shape.key_dim));
  for (const bool continues : {false, true}) {
    cases.Add(c.Named(continues ? "DeltaRule_continued" : "DeltaRule"), kFp32 | c.variants,
              [=](Trial& t) {
                const auto [s, in] = c.Place(t, c.Draw(t, continues ? 5 : 0));
                const View state = continues ? t.Output(kF32, s.batch * s.value_heads * s.key_dim,
                                                        s.value_dim, of_keys, Write::kAdd)
                                             : View();
                const View out = t.Output(kF32, c.rows(), c.value_cols(), of_keys);
                t->recurrence().DeltaRule(s, in, state, out,
                                          t.Output(kF32, c.rows(), c.value_cols(), of_keys));
              });
  }
  cases.Add(c.Named("DeltaRuleBackward"), kFp32 | c.variants, [=](Trial& t) {
    const DeltaRuleCase::Inputs drawn = c.Draw(t, 0);
    Matrix out(kF32, c.rows(), c.value_cols()), errors = out;
    const auto reference = NewReferenceBackend();
    const KernelCase plain{};
    Trial on_host(*reference, plain, {});
    const auto [host_shape, host_inputs] = c.Place(on_host, drawn);
    reference->recurrence().DeltaRule(host_shape, host_inputs, {}, out.Wide(), errors.Wide());

    const auto [s, in] = c.Place(t, drawn);
    const View saved_out = t.Input(out), saved_errors = t.Input(errors);
    const View d_out = t.Input(t.Uniform(kF32, c.rows(), c.value_cols()));
    // These sum over a head's values, and the last also over the tokens of a document.
    const double summed = of_keys.absolute * std::sqrt(s.value_dim);
    const DeltaRuleInputs d_in = {
        c.Split(
            t.Output(kF32, c.rows(), c.packed_cols(), {.absolute = summed}, Write::kReplace, 3)),
        t.Output(kF32, c.rows(), s.value_heads, {.absolute = summed}),
        t.Output(kF32, c.rows(), s.value_heads, {.absolute = summed * std::sqrt(s.length)})};
    t->recurrence().DeltaRuleBackward(s, in, saved_out, saved_errors, d_out, d_in);
  });
}

}  // namespace

void AddRecurrenceCases(Cases& cases) {
  AddConvolution(cases, {9, 13}, 4, 5);
  AddConvolution(cases, {5, 64, kUnaligned}, 3, 100);
  AddConvolution(cases, {40, 70}, 2, 1);
  AddConvolution(cases, {3, 8}, 1, 100);
  AddConvolution(cases, {0, 8}, 4, 100);
  AddConvolution(cases, {700, 520, kLarge}, 4, 300);
  // {batch, length, key_heads, value_heads, key_dim, value_dim}
  for (const DeltaRuleCase& c : {DeltaRuleCase{{2, 7, 2, 4, 5, 3}, 100},
                                 {{1, 3, 1, 1, 4, 4}, 100, kUnaligned},
                                 {{2, 11, 1, 2, 6, 9}, 4},
                                 {{1, 4, 1, 1, 70, 67}, 100},
                                 {{0, 5, 1, 2, 4, 4}, 100},
                                 {{2, 40, 1, 2, 128, 128}, 33, kLarge},
                                 {{1, 6, 1, 1, 256, 256}, 100, kLarge}}) {
    AddDeltaRule(cases, c);
  }
}

}  // namespace starmoe::selftest
