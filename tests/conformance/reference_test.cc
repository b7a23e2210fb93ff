// The reference's forward kernels against worked examples, and its backward kernels against finite
// differences of the forward ones.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/random.h"
#include "engine/reference/reference_backend.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

using Floats = std::vector<float>;
using Indices = std::vector<int32_t>;

View Rows(int64_t rows, Floats& x) {
  return View::Of(x.data(), DType::kF32, rows, x.size() / rows);
}
View Rows(int64_t rows, Indices& x) {
  return View::Of(x.data(), DType::kI32, rows, x.size() / rows);
}

Floats Normal(std::string_view name, int64_t count) {
  const Random random(0, name);
  Floats x(count);
  for (int64_t i = 0; i < count; ++i) x[i] = random.Normal(i);
  return x;
}

// Each row has two dropout keys.
Floats DropoutKeys(int64_t rows) {
  const Random random(0, "keys");
  Floats keys(2 * rows);
  for (int64_t i = 0; i < 2 * rows; ++i) keys[i] = random.Uniform(i);
  return keys;
}

auto Near(const Floats& expected) {
  return testing::Pointwise(testing::FloatNear(1e-6F), expected);
}

// Expects `d_x` to be the gradient of <d_y, forward()> with respect to `x`, which `forward` reads.
// The five-point rule allows a step so long that storing results in fp32 costs only about 1e-5.
void ExpectGradient(const std::function<Floats()>& forward, const Floats& d_y, Floats& x,
                    const Floats& d_x) {
  constexpr float kStep = 1.0F / 32;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto objective = [&](float shift) {
      const float saved = std::exchange(x[i], x[i] + shift);
      const Floats y = forward();
      x[i] = saved;
      double sum = 0;
      for (size_t j = 0; j < y.size(); ++j) sum += static_cast<double>(y[j]) * d_y[j];
      return sum;
    };
    const double slope = (8 * (objective(kStep) - objective(-kStep)) -
                          (objective(2 * kStep) - objective(-2 * kStep))) /
                         (12 * kStep);
    EXPECT_NEAR(d_x[i], slope, 1e-4) << "element " << i;
  }
}

class Reference : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend = NewReferenceBackend();
};

TEST_F(Reference, GroupedMatMuls) {
  Floats a{1, 2, 3, 4, NAN, NAN}, b{1, 2, 3, 4, NAN, NAN, NAN, NAN, 5, 6, 7, 8}, c(6, -1),
      outer(12);
  Indices offsets{0, 1, 1, 2};
  const Groups groups{Rows(1, offsets)};
  backend->gemm().GroupedGemm(Rows(3, a), Rows(6, b), Transposed::kNo, groups, Rows(3, c));
  EXPECT_THAT(c, ElementsAre(7, 10, 43, 50, -1, -1));
  backend->gemm().GroupedGemm(Rows(3, a), Rows(6, b), Transposed::kYes, groups, Rows(3, c));
  EXPECT_THAT(c, ElementsAre(5, 11, 39, 53, -1, -1));
  backend->gemm().GroupedOuterProduct(Rows(3, a), Rows(3, c), groups, Rows(6, outer),
                                      Write::kReplace);
  EXPECT_THAT(outer, ElementsAre(5, 11, 10, 22, 0, 0, 0, 0, 117, 159, 156, 212));
}

TEST_F(Reference, AttentionOfZeroQueriesIsARunningMean) {
  Floats q(8), k = Normal("k", 6), v{1, 10, 3, 30, 8, 80}, out(8), log_sum_exp(8);
  backend->attention().Attention({1, 2, 3, 4, 2, 1}, {Rows(2, q), Rows(3, k), Rows(3, v)},
                                 Rows(2, out), Rows(4, log_sum_exp));
  EXPECT_THAT(out, Near({2, 2, 20, 20, 4, 4, 40, 40}));
  const float two = std::log(2.0F), three = std::log(3.0F);
  EXPECT_THAT(log_sum_exp, Near({two, three, two, three, two, three, two, three}));
}

TEST_F(Reference, AttentionGradient) {
  const AttentionShape shape{2, 3, 3, 4, 2, 3};
  const auto split = [](Floats& packed) -> Qkv {
    const View all = Rows(6, packed);
    return {all.Columns(0, 12), all.Columns(12, 6), all.Columns(18, 6)};
  };
  Floats qkv = Normal("qkv", 144), d_out = Normal("d_out", 72), log_sum_exp(24), d_qkv(144);
  const auto forward = [&] {
    Floats out(72);
    backend->attention().Attention(shape, split(qkv), Rows(6, out), Rows(8, log_sum_exp));
    return out;
  };
  Floats out = forward();
  backend->attention().AttentionBackward(shape, split(qkv), Rows(6, out), Rows(8, log_sum_exp),
                                         Rows(6, d_out), split(d_qkv));
  ExpectGradient(forward, d_out, qkv, d_qkv);
}

TEST_F(Reference, PackedAttentionStaysWithinEachSequence) {
  // The first query weighs its two keys as 1 to 3, and the second equally.
  Floats q{std::log(3.0F), 0, 5}, k{0, 1, 2}, v{4, 8, -7}, out(3), log_sum_exp(3);
  Indices starts{0, 2, 3};
  backend->attention().PackedAttention({Rows(1, starts), 2, 1, 1},
                                       {Rows(3, q), Rows(3, k), Rows(3, v)}, {}, Rows(3, out),
                                       Rows(1, log_sum_exp));
  EXPECT_THAT(out, Near({7, 6, -7}));
  EXPECT_THAT(log_sum_exp, Near({std::log(4.0F), std::log(2.0F), 10}));
}

TEST_F(Reference, PackedAttentionDropsTheElementsThatDropoutDoes) {
  // Two sequences of 4 and two heads of 4. One-hot values make the output the weights.
  Floats zeros(64), v(64), keys = DropoutKeys(8), out(64), log_sum_exp(16), dropped(64, 0.25F);
  Indices starts{0, 4, 8};
  for (int t = 0; t < 8; ++t) v[8 * t + t % 4] = v[8 * t + 4 + t % 4] = 1;
  const DropoutMask mask{0.5F, Rows(8, keys)};
  backend->attention().PackedAttention({Rows(1, starts), 4, 2, 4},
                                       {Rows(8, zeros), Rows(8, zeros), Rows(8, v)}, mask,
                                       Rows(8, out), Rows(1, log_sum_exp));
  backend->encoder().Dropout(Rows(8, dropped), mask, DropUnit::kElement, Rows(8, dropped), {});
  for (int i = 0; i < 64; ++i) {
    const int t = i / 8, head = i / 4 % 2, position = i % 4;
    EXPECT_FLOAT_EQ(out[i], dropped[8 * t + 2 * position + head]) << i;
  }
}

TEST_F(Reference, PackedAttentionGradient) {
  Indices starts{0, 3, 4, 8};
  const PackedShape shape{Rows(1, starts), 4, 2, 3};
  const auto split = [](Floats& packed) -> Qkv {
    const View all = Rows(8, packed);
    return {all.Columns(0, 6), all.Columns(6, 6), all.Columns(12, 6)};
  };
  Floats qkv = Normal("qkv", 144), d_out = Normal("d_out", 48), log_sum_exp(16), d_qkv(144);
  Floats keys = DropoutKeys(8);
  for (const float rate : {0.0F, 0.3F}) {
    const DropoutMask mask{rate, Rows(8, keys)};
    const auto forward = [&] {
      Floats out(48);
      backend->attention().PackedAttention(shape, split(qkv), mask, Rows(8, out),
                                           Rows(1, log_sum_exp));
      return out;
    };
    Floats out = forward();
    backend->attention().PackedAttentionBackward(
        shape, split(qkv), mask, Rows(8, out), Rows(1, log_sum_exp), Rows(8, d_out), split(d_qkv));
    ExpectGradient(forward, d_out, qkv, d_qkv);
  }
}

TEST_F(Reference, RopeTurnsAndTurnsBack) {
  Floats x{1, 2, 3, 4}, table{0, 1, 1, 0};  // A quarter turn for the first pair only.
  backend->attention().Rope(Rows(1, x), std::ssize(table), {}, Rows(1, table), Transposed::kNo);
  EXPECT_THAT(x, ElementsAre(-3, 2, 1, 4));
  backend->attention().Rope(Rows(1, x), std::ssize(table), {}, Rows(1, table), Transposed::kYes);
  EXPECT_THAT(x, ElementsAre(1, 2, 3, 4));
}

TEST_F(Reference, RmsNormGradient) {
  Floats x = Normal("x", 21), weight = Normal("weight", 7), d_y = Normal("d_y", 21);
  Floats inverse_rms(3), d_x(21), d_weight(7);
  const auto forward = [&] {
    Floats y(21);
    backend->norm().RmsNorm(Rows(3, x), Rows(1, weight), 0.1F, Rows(3, y), Rows(3, inverse_rms));
    return y;
  };
  forward();
  backend->norm().RmsNormBackward(Rows(3, x), Rows(1, weight), Rows(3, inverse_rms), Rows(3, d_y),
                                  Rows(3, d_x), Write::kReplace, Rows(1, d_weight));
  ExpectGradient(forward, d_y, x, d_x);
  ExpectGradient(forward, d_y, weight, d_weight);
}

TEST_F(Reference, LayerNormOfTwoValues) {
  Floats x{2, 8}, weight{5, 10}, bias{1, -1}, y(2), moments(2);  // The variance is 9.
  backend->norm().LayerNorm(Rows(1, x), Rows(1, weight), Rows(1, bias), 16, Rows(1, y),
                            Rows(1, moments));
  EXPECT_THAT(y, Near({-2, 5}));
  EXPECT_THAT(moments, Near({5, 0.2F}));
}

TEST_F(Reference, LayerNormGradient) {
  Floats x = Normal("x", 21), weight = Normal("weight", 7), bias = Normal("bias", 7);
  Floats d_y = Normal("d_y", 21), moments(6), d_x(21), d_weight(7), d_bias(7);
  const auto forward = [&] {
    Floats y(21);
    backend->norm().LayerNorm(Rows(3, x), Rows(1, weight), Rows(1, bias), 0.1F, Rows(3, y),
                              Rows(3, moments));
    return y;
  };
  forward();
  backend->norm().LayerNormBackward(Rows(3, x), Rows(1, weight), Rows(3, moments), Rows(3, d_y),
                                    Rows(3, d_x), Write::kReplace, Rows(1, d_weight),
                                    Rows(1, d_bias));
  ExpectGradient(forward, d_y, x, d_x);
  ExpectGradient(forward, d_y, weight, d_weight);
  ExpectGradient(forward, d_y, bias, d_bias);
}

TEST_F(Reference, BiasesAndSumsOfGroups) {
  Floats x{1, 2, 3, 4}, bias{10, 20, 30}, sums(3, -1), total(1);
  Indices offsets{0, 1, 1, 3};
  backend->encoder().AddBias(Rows(4, x), {Rows(3, bias), Rows(1, offsets)}, {});
  EXPECT_THAT(x, ElementsAre(11, 32, 33, 4));
  backend->encoder().SumRows(Rows(4, x), Rows(1, offsets), Rows(3, sums), Write::kReplace);
  EXPECT_THAT(sums, ElementsAre(11, 0, 65));
  backend->encoder().SumRows(Rows(4, x), {}, Rows(1, total), Write::kReplace);
  EXPECT_THAT(total, ElementsAre(80));
}

TEST_F(Reference, GeluAndItsGradient) {
  Floats x{-2, -1, 0, 1, 3}, d_y = Normal("d_y", 5), d_x(5);
  const auto forward = [&] {
    Floats y(5);
    backend->encoder().Gelu(Rows(1, x), {}, DropPlace::kAfter, Rows(1, y));
    return y;
  };
  EXPECT_THAT(forward(), Near({-2 * 0.0227501F, -0.1586553F, 0, 0.8413447F, 3 * 0.9986501F}));
  backend->encoder().GeluBackward(Rows(1, x), {}, DropPlace::kAfter, Rows(1, d_y), Rows(1, d_x));
  ExpectGradient(forward, d_y, x, d_x);
}

TEST_F(Reference, DropoutZeroesItsShareAndKeepsTheMean) {
  Floats x(200 * 200, 3), keys = DropoutKeys(200), elements(x.size()), rows(x.size());
  const DropoutMask mask{0.25F, Rows(200, keys)};
  backend->encoder().Dropout(Rows(200, x), mask, DropUnit::kElement, Rows(200, elements), {});
  backend->encoder().Dropout(Rows(200, x), mask, DropUnit::kRow, Rows(200, rows), {});
  EXPECT_THAT(elements, testing::Each(testing::AnyOf(0, 4)));
  EXPECT_NEAR(std::ranges::count(elements, 0), 10000, 350);  // Four deviations.
  for (size_t i = 0; i < rows.size(); ++i) ASSERT_EQ(rows[i], elements[i / 200 * 200]) << i;
}

TEST_F(Reference, PatchesAreInReadingOrderWithChannelsFirst) {
  Indices pixels(32);  // Two images of 4 x 4. Red counts the pixels, green is 1 and blue 255.
  for (int i = 0; i < 32; ++i) pixels[i] = 0xff0100 + i;
  Floats y(96);
  backend->encoder().ExtractPatches(Rows(8, pixels), 2, {{1, 2, 3}, {0, 10, -5}}, Rows(8, y));
  const auto patch = [&](int i) { return Floats(&y[12 * i], &y[12 * i + 12]); };
  EXPECT_THAT(patch(1), ElementsAre(2, 3, 6, 7, 12, 12, 12, 12, 760, 760, 760, 760));
  EXPECT_THAT(patch(6), ElementsAre(24, 25, 28, 29, 12, 12, 12, 12, 760, 760, 760, 760));
}

TEST_F(Reference, SwiGluGradient) {
  Floats gate_up = Normal("gate_up", 30), d_y = Normal("d_y", 15), d_gate_up(30);
  const auto forward = [&] {
    Floats y(15);
    backend->elementwise().GatedUnit({}, Rows(3, gate_up), Rows(3, y), {});
    return y;
  };
  backend->elementwise().GatedUnitBackward({}, Rows(3, gate_up), Rows(3, d_y), Rows(3, d_gate_up),
                                           {});
  ExpectGradient(forward, d_y, gate_up, d_gate_up);
}

TEST_F(Reference, TopKAndPlan) {
  Floats scores{1, 5, 1, NAN, -INFINITY, 0}, mask(6);
  backend->routing().TopK(Rows(2, scores), 2, Rows(2, mask));
  EXPECT_THAT(mask, ElementsAre(1, 1, 0, 1, 0, 1));
  Indices offsets(4), token_of_row(5), row_of(6);
  backend->routing().BuildPlan(Rows(2, mask),
                               {Rows(1, offsets), Rows(1, token_of_row), Rows(2, row_of)});
  EXPECT_THAT(offsets, ElementsAre(0, 2, 3, 4));
  EXPECT_THAT(token_of_row, ElementsAre(0, 1, 0, 1, -1));
  EXPECT_THAT(row_of, ElementsAre(0, 2, -1, 1, -1, 3));
}

TEST_F(Reference, CombineGradient) {
  Floats x = Normal("x", 20), weights = Normal("weights", 6), d_y = Normal("d_y", 10);
  Floats d_x(20), d_weights(6);
  Indices row_of{0, 2, -1, 1, -1, 3};
  const auto forward = [&] {
    Floats y(10);
    backend->routing().Combine(Rows(4, x), Rows(2, row_of), Rows(2, weights), Rows(2, y),
                               Write::kReplace);
    return y;
  };
  backend->routing().CombineBackward(Rows(4, x), Rows(2, row_of), Rows(2, weights), Rows(2, d_y),
                                     Rows(4, d_x), Rows(2, d_weights));
  ExpectGradient(forward, d_y, x, d_x);
  ExpectGradient(forward, d_y, weights, d_weights);
}

TEST_F(Reference, ScatterIsTheGradientOfGather) {
  Floats x = Normal("x", 9), d_y = Normal("d_y", 12), d_x(9);
  Indices index{2, -1, 2, 0};
  const auto forward = [&] {
    Floats y(12);
    backend->routing().GatherRows(Rows(3, x), Rows(1, index), Rows(4, y), {});
    return y;
  };
  backend->routing().ScatterAddRows(Rows(4, d_y), Rows(1, index), Rows(3, d_x));
  ExpectGradient(forward, d_y, x, d_x);
}

TEST_F(Reference, CrossEntropyGradient) {
  Floats logits = Normal("logits", 15), d_logits = logits, losses(3);
  Indices targets{4, -1, 0};
  const auto forward = [&] {
    backend->loss().CrossEntropy(Rows(3, logits), /*cap=*/0, Rows(1, targets), 0, Rows(1, losses));
    return losses;
  };
  backend->loss().CrossEntropy(Rows(3, d_logits), /*cap=*/0, Rows(1, targets), 0.5F,
                               Rows(1, losses));
  ExpectGradient(forward, {0.5F, 0.5F, 0.5F}, logits, d_logits);
}

TEST_F(Reference, FirstAdamWStepMovesByTheLearningRate) {
  const AdamWStep step{0, 0.9F, 0.1F, 0.99F, 0.01F, 0.5F, 0.25F / 0.1F, 10, 0};
  Floats squares{9}, gradient{3, -0.001F}, mean(2), variance(2), weight{2, 2};
  backend->optimizer().AdamW(step, Rows(1, squares), Rows(1, gradient), Rows(1, mean),
                             Rows(1, variance), Rows(1, weight), View());
  EXPECT_THAT(weight, Near({0.75F, 1.25F}));
}

}  // namespace
}  // namespace starmoe
