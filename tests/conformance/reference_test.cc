// The reference's forward kernels against worked examples, and its backward kernels against finite
// differences of the forward ones.

#include <gmock/gmock.h>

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

TEST_F(Reference, GroupedProducts) {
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

TEST_F(Reference, RopeTurnsAndTurnsBack) {
  Floats x{1, 2, 3, 4}, table{0, 1, 1, 0};  // A quarter turn for the first pair only.
  backend->attention().Rope(Rows(1, x), Rows(1, table), Transposed::kNo);
  EXPECT_THAT(x, ElementsAre(-3, 2, 1, 4));
  backend->attention().Rope(Rows(1, x), Rows(1, table), Transposed::kYes);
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

TEST_F(Reference, SwiGluGradient) {
  Floats gate_up = Normal("gate_up", 30), d_y = Normal("d_y", 15), d_gate_up(30);
  const auto forward = [&] {
    Floats y(15);
    backend->elementwise().SwiGlu(Rows(3, gate_up), Rows(3, y), {});
    return y;
  };
  backend->elementwise().SwiGluBackward(Rows(3, gate_up), Rows(3, d_y), Rows(3, d_gate_up), {});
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
    backend->loss().CrossEntropy(Rows(3, logits), Rows(1, targets), 0, Rows(1, losses));
    return losses;
  };
  backend->loss().CrossEntropy(Rows(3, d_logits), Rows(1, targets), 0.5F, Rows(1, losses));
  ExpectGradient(forward, {0.5F, 0.5F, 0.5F}, logits, d_logits);
}

TEST_F(Reference, FirstAdamWStepMovesByTheLearningRate) {
  const AdamWStep step{1, 0.9F, 0.1F, 0.99F, 0.01F, 0.5F, 0.25F / 0.1F, 10, 0};
  Floats gradient{3, -0.001F}, mean(2), variance(2), weight{2, 2};
  backend->optimizer().AdamW(step, Rows(1, gradient), Rows(1, mean), Rows(1, variance),
                             Rows(1, weight), View());
  EXPECT_THAT(weight, Near({0.75F, 1.25F}));
}

}  // namespace
}  // namespace starmoe
