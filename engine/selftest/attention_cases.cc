#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/reference/reference_backend.h"
#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

// Queries lie within ±2 * sharpness, keys within ±2, and values and gradients within ±1. The scores
// then have a deviation of 4/3 * sharpness.
struct AttentionCase {
  AttentionShape shape;
  unsigned variants = 0;
  float sharpness = 1;
  int64_t window = 0;  // If above 0, the most keys that a query sees.
  int64_t document =
      0;  // If above 0, no query sees past a multiple of this plus its sequence's index.
  bool has_sinks = false;

  int64_t query_rows() const { return shape.batch * shape.queries; }
  int64_t key_rows() const { return shape.batch * shape.keys; }
  int64_t query_cols() const { return shape.heads * shape.head_dim; }
  int64_t key_cols() const { return shape.kv_heads * shape.head_dim; }
  int64_t value_cols() const { return shape.kv_heads * shape.value_dim; }
  int64_t out_cols() const { return shape.heads * shape.value_dim; }

  std::string Named(const char* kernel) const {
    return fmt::format(
        "{}_b{}_q{}_k{}_h{}_kv{}_d{}{}{}{}{}{}", kernel, shape.batch, shape.queries, shape.keys,
        shape.heads, shape.kv_heads, shape.head_dim, sharpness > 1 ? "_sharp" : "",
        shape.value_dim != shape.head_dim ? fmt::format("_v{}", shape.value_dim) : "",
        window > 0 ? fmt::format("_window{}", window) : "",
        document > 0 ? fmt::format("_documents{}", document) : "", has_sinks ? "_sinks" : "");
  }

  // The shape with its first keys and sinks, for each of which `place` makes a buffer.
  AttentionShape ShapeWith(const std::function<View(const Matrix&)>& place) const {
    AttentionShape s = shape;
    Matrix first_keys(DType::kI32, 1, query_rows()), sinks(DType::kF32, 1, s.heads);
    for (int64_t row = 0; row < query_rows(); ++row) {
      const int64_t own = s.keys - s.queries + row % s.queries, shift = row / s.queries;
      first_keys(0, row) = std::max({int64_t{0}, window > 0 ? own + 1 - window : 0,
                                     document > 0 ? own - (own + shift) % document : 0});
    }
    for (int64_t h = 0; h < s.heads; ++h) sinks(0, h) = 4 - 3.0F * (h % 3);
    if (window + document > 0) s.first_keys = place(first_keys);
    if (has_sinks) s.sinks = place(sinks);
    return s;
  }

  Qkv Split(View packed) const {
    return {packed.Columns(0, query_cols()), packed.Columns(query_cols(), key_cols()),
            packed.Columns(query_cols() + key_cols(), value_cols())};
  }

  Matrix Packed(Trial& t) const {
    Matrix x = t.Uniform(t.dtype(), key_rows(), query_cols() + key_cols() + value_cols());
    for (int64_t i = 0; i < x.rows; ++i) {
      for (int64_t j = 0; j < query_cols() + key_cols(); ++j) {
        x(i, j) *= j < query_cols() ? 2 * sharpness : 2;
      }
    }
    return x;
  }

  // Three buffers with three strides, as when the keys and values come from a cache.
  Qkv Separate(Trial& t) const {
    return {
        t.Input(t.Uniform(t.dtype(), query_rows(), query_cols(), -2 * sharpness, 2 * sharpness)),
        t.Input(t.Uniform(t.dtype(), key_rows(), key_cols(), -2, 2), 8),
        t.Input(t.Uniform(t.dtype(), key_rows(), value_cols()), 16)};
  }

  // The absolute error of a score or its normalizer, which is the relative error of a probability.
  double ScoreError() const {
    return ExpError(6 * sharpness) + 4 * kFp32Rounding * sharpness * std::sqrt(shape.head_dim) +
           PositiveSumError(shape.keys);
  }

  // In bf16, probabilities and their gradients may be rounded on the way into a second matmul.
  double ProbabilityError(DType dtype) const {
    return ScoreError() + (dtype == DType::kBF16 ? kBf16Rounding : 0);
  }
};

void AddForward(Cases& cases, const AttentionCase& c) {
  cases.Add(c.Named("Attention"), kBothTypes | c.variants, [=](Trial& t) {
    const AttentionShape s = c.ShapeWith([&](const Matrix& x) { return t.Input(x); });
    const Qkv in = s.queries == s.keys ? c.Split(t.Input(c.Packed(t))) : c.Separate(t);
    // The output is a mean of values within ±1.
    const View out = t.Output(t.dtype(), c.query_rows(), c.out_cols(),
                              {.absolute = c.ProbabilityError(t.dtype())});
    const View log_sum_exp =
        t.Output(DType::kF32, s.batch * s.heads, s.queries, {.absolute = c.ScoreError()});
    t->attention().Attention(s, in, out, log_sum_exp);
  });
}

void AddBackward(Cases& cases, const AttentionCase& c) {
  cases.Add(c.Named("AttentionBackward"), kBothTypes | c.variants, [=](Trial& t) {
    const AttentionShape s = c.ShapeWith([&](const Matrix& x) { return t.Input(x); });
    Matrix packed = c.Packed(t);
    Matrix out(t.dtype(), c.query_rows(), c.out_cols());
    Matrix log_sum_exp(DType::kF32, s.batch * s.heads, s.queries);
    const auto reference = NewReferenceBackend();
    const KernelCase plain{};
    Trial on_host(*reference, plain, {});
    reference->attention().Attention(c.ShapeWith([&](const Matrix& x) { return on_host.Input(x); }),
                                     c.Split(packed.Wide()), out.Wide(), log_sum_exp.Wide());
    const Qkv in = c.Split(t.Input(packed));
    const View saved_out = t.Input(out), saved_log_sum_exp = t.Input(log_sum_exp);
    const View d_out = t.Input(t.Uniform(t.dtype(), out.rows, out.cols));
    const Qkv d_in = c.Split(t.Input(Matrix(t.dtype(), packed.rows, packed.cols), 8));

    // d_q is a mean of keys within ±2. A key gathers about two queries' worth of weight from each
    // head that shares it, with errors of random sign.
    const double error = c.ProbabilityError(t.dtype());
    const double gathered = 2 * std::sqrt(static_cast<double>(s.heads) / s.kv_heads);
    t.Writable(d_in.q, {.absolute = 2 * error});
    t.Writable(d_in.k, {.absolute = gathered * c.sharpness * error});
    t.Writable(d_in.v, {.absolute = gathered * error});
    t->attention().AttentionBackward(s, in, saved_out, saved_log_sum_exp, d_out, d_in);
  });
}

// Values are drawn, and errors bounded, as for causal attention.
struct PackedCase {
  const char* name;
  std::vector<int32_t> lengths;
  int64_t heads, head_dim;
  unsigned variants = 0;
  float sharpness = 1;

  int64_t rows() const { return std::reduce(lengths.begin(), lengths.end()); }
  int64_t cols() const { return heads * head_dim; }
  int64_t longest() const { return lengths.empty() ? 0 : std::ranges::max(lengths); }

  AttentionCase OneSequence(int64_t length) const {
    return {{1, length, length, heads, heads, head_dim}, variants, sharpness};
  }

  std::string Named(const char* kernel, float rate) const {
    return fmt::format("{}_{}_h{}_d{}{}", kernel, name, heads, head_dim,
                       rate > 0 ? "_dropout" : "");
  }

  std::vector<int32_t> Starts() const {
    std::vector<int32_t> starts(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    return starts;
  }

  PackedShape Upload(Trial& t) const {
    Matrix starts(DType::kI32, 1, std::ssize(lengths) + 1);
    std::ranges::copy(Starts(), starts.values.begin());
    return {t.Input(starts), longest(), heads, head_dim};
  }
};

void AddPackedForward(Cases& cases, const PackedCase& c, float rate) {
  cases.Add(c.Named("PackedAttention", rate), kBothTypes | c.variants, [=](Trial& t) {
    const AttentionCase all = c.OneSequence(c.rows()), longest = c.OneSequence(c.longest());
    const Qkv in = rate > 0 ? all.Split(t.Input(all.Packed(t))) : all.Separate(t);
    const PackedShape shape = c.Upload(t);
    const DropoutMask dropout = t.Dropout(rate, c.rows());
    const View out = t.Output(t.dtype(), c.rows(), c.cols(),
                              {.absolute = longest.ProbabilityError(t.dtype()) / (1 - rate)});
    const View log_sum_exp =
        t.Output(DType::kF32, 1, c.heads * c.rows(), {.absolute = longest.ScoreError()});
    t->attention().PackedAttention(shape, in, dropout, out, log_sum_exp);
  });
}

void AddPackedBackward(Cases& cases, const PackedCase& c, float rate) {
  cases.Add(c.Named("PackedAttentionBackward", rate), kBothTypes | c.variants, [=](Trial& t) {
    const AttentionCase all = c.OneSequence(c.rows());
    Matrix packed = all.Packed(t), keys = t.Uniform(DType::kF32, c.rows(), 2, 0, 1);
    Matrix out(t.dtype(), c.rows(), c.cols()), log_sum_exp(DType::kF32, 1, c.heads * c.rows());
    std::vector<int32_t> starts = c.Starts();
    const View host_starts = View::Of(starts.data(), DType::kI32, 1, std::ssize(starts));
    NewReferenceBackend()->attention().PackedAttention(
        {host_starts, c.longest(), c.heads, c.head_dim}, all.Split(packed.Wide()),
        {rate, keys.Wide()}, out.Wide(), log_sum_exp.Wide());
    const Qkv in = all.Split(t.Input(packed));
    const PackedShape shape = c.Upload(t);
    const DropoutMask dropout = {rate, rate > 0 ? t.Input(keys) : View()};
    const View saved_out = t.Input(out), saved_log_sum_exp = t.Input(log_sum_exp);
    const View d_out = t.Input(t.Uniform(t.dtype(), out.rows, out.cols));
    const Qkv d_in = all.Split(t.Input(Matrix(t.dtype(), packed.rows, packed.cols), 8));

    const double error = c.OneSequence(c.longest()).ProbabilityError(t.dtype()) / (1 - rate);
    t.Writable(d_in.q, {.absolute = 2 * error});
    t.Writable(d_in.k, {.absolute = 2 * c.sharpness * error});
    t.Writable(d_in.v, {.absolute = 2 * error});
    t->attention().PackedAttentionBackward(shape, in, dropout, saved_out, saved_log_sum_exp, d_out,
                                           d_in);
  });
}

void AddPacked(Cases& cases) {
  const PackedCase packings[] = {
      {"single_rows", {1, 1, 1}, 2, 8},
      {"ragged", {5, 1, 17, 16, 2}, 3, 7},
      {"short", {3, 6}, 2, 64, kUnaligned},
      {"about_a_tile", {65, 1, 64, 63}, 2, 8},
      {"wide_heads", {9, 70}, 1, 72},
      {"one_image", {197}, 1, 24},
      {"images", {17, 17, 17}, 2, 8},
      {"sharp", {70, 3}, 2, 8, 0, 32},
      {"no_sequences", {}, 2, 8},
      {"sentences", {10, 128, 47, 33, 81, 112}, 12, 64, kLarge},
      {"vit", {197, 197}, 2, 64, kLarge},
      {"long", {577, 2, 512}, 2, 22, kLarge},
  };
  for (const PackedCase& c : packings) {
    for (const float rate : {0.0F, 0.3F}) {
      AddPackedForward(cases, c, rate);
      AddPackedBackward(cases, c, rate);
    }
  }
}

void AddRope(Cases& cases) {
  struct Rotation {
    int64_t rows, positions, heads, head_dim, gap;
    unsigned variants = 0;
    int64_t turned = head_dim;
    RotaryPairs pairs = {};
  };
  for (const Rotation& r : {Rotation{10, 5, 3, 6, 7},
                            {6, 3, 2, 64, 64, kUnaligned},
                            {7, 3, 1, 2, 0},
                            {3, 1, 5, 24, 0},
                            {4, 9, 2, 128, 3},
                            {0, 4, 2, 8, 0},
                            {6, 3, 2, 64, 0, 0, 16},
                            {6, 3, 2, 20, 0, 0, 16},
                            {6, 3, 3, 48, 8, 0, 16, {32}},
                            {6, 3, 2, 24, 0, 0, 16, {3}},
                            {6, 3, 3, 48, 0, kUnaligned, 16, {32, true}},
                            {5, 5, 2, 7, 1, 0, 6, {1, true}},
                            {1200, 600, 5, 64, 128, kLarge}}) {
    for (const Transposed form : {Transposed::kNo, Transposed::kYes}) {
      const std::string name =
          fmt::format("Rope_{}_t{}_s{}_h{}_d{}_r{}{}", Letter(form), r.rows, r.positions, r.heads,
                      r.head_dim, r.turned, r.pairs.adjacent ? "_adjacent" : "");
      cases.Add(name, kBothTypes | r.variants, [=](Trial& t) {
        const View x = t.Input(t.Uniform(t.dtype(), r.rows, r.heads * r.head_dim), r.gap);
        const View table = t.Input(t.Uniform(DType::kF32, r.positions, r.turned));
        t->attention().Rope(t.Writable(x, SignedSum(2)), r.head_dim, r.pairs, table, form);
      });
    }
  }
}

}  // namespace

void AddAttentionCases(Cases& cases) {
  // {batch, queries, keys, heads, kv_heads, head_dim, is_one_off, value_dim, scale}
  const AttentionCase training[] = {
      {{2, 1, 1, 2, 1, 8}},
      {{3, 5, 5, 6, 2, 6}},
      {{2, 5, 5, 4, 2, 64}, kUnaligned},
      {{2, 17, 17, 3, 3, 7}},
      {{2, 70, 70, 4, 2, 8}},
      {{1, 70, 70, 2, 1, 128}},
      {{1, 192, 192, 1, 1, 64}},
      {{1, 197, 197, 2, 1, 24}},
      {{1, 70, 70, 2, 2, 8}, 0, 32},  // Scores whose exponentials overflow.
      {{0, 5, 5, 2, 1, 8}},
      {{2, 600, 600, 4, 2, 64}, kLarge},
      {{3, 256, 256, 6, 2, 128}, kLarge},
      {{1, 531, 531, 5, 1, 22}, kLarge},
      {{2, 9, 9, 2, 2, 12, false, 7}, kUnaligned},
      {{1, 70, 70, 2, 1, 72, false, 8}},
      {{1, 20, 20, 2, 1, 8, false, 66}},
      {{2, 33, 33, 2, 1, 16, false, 16, 0.11F}},
      {.shape = {2, 9, 9, 3, 1, 8}, .window = 1, .has_sinks = true},
      {.shape = {1, 200, 200, 2, 1, 8}, .window = 37},
      {.shape = {2, 140, 140, 1, 1, 7}, .document = 67},
      {.shape = {2, 900, 900, 4, 2, 64}, .variants = kLarge, .window = 450, .has_sinks = true},
      {.shape = {2, 640, 640, 2, 2, 192, false, 128}, .variants = kLarge, .document = 500},
  };
  for (const AttentionCase& c : training) {
    AddForward(cases, c);
    AddBackward(cases, c);
  }
  const AttentionCase decoding[] = {
      {{1, 1, 197, 4, 2, 64}},
      {{3, 1, 5, 6, 2, 6}},
      {{2, 3, 9, 2, 1, 8}, kUnaligned},
      {{2, 5, 70, 4, 1, 24}},
      {{1, 70, 192, 2, 2, 8}},
      {{2, 0, 5, 2, 1, 8}},
      {{2, 130, 600, 4, 2, 128}, kLarge},
      {.shape = {2, 1, 97, 3, 1, 24, false, 10}, .window = 30, .has_sinks = true},
      {.shape = {1, 7, 150, 2, 2, 8}, .window = 70},
  };
  for (const AttentionCase& c : decoding) AddForward(cases, c);
  AddPacked(cases);
  AddRope(cases);
}

}  // namespace starmoe::selftest
