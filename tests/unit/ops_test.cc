#include <gmock/gmock.h>

#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/attention.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/dispatch.h"
#include "engine/ops/dropout.h"
#include "engine/ops/epilogue.h"
#include "engine/ops/gates.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/recurrence.h"
#include "engine/ops/sequences.h"
#include "engine/tensor/tape.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using In = const std::vector<Tensor>&;

Tensor Positive(const Tensor& x) { return x * x + 0.5; }
Tensor Ints(const std::vector<int32_t>& values) { return Tensor::FromInts(CpuDevice(), values); }

// Experts get 3, 0, 1 and 2 tokens, token 2 gets none, and two rows are spare.
Plan UnevenPlan() {
  const std::vector<float> mask = {1, 0, 0, 1, 1, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0};
  return BuildPlan(Tensor::FromFloats(CpuDevice(), {4, 4}, mask), 8);
}

constexpr HeadLayout kHeads{.heads = 4, .kv_heads = 2, .head_dim = 4};

Sequences Ragged() {
  return Sequences::Packed(CpuDevice(), std::vector<int32_t>(6), std::vector<int64_t>{2, 1, 3});
}

Dropout HalfOfRagged() { return Dropouts(1, 0).OfElements("half", 0.5, Ragged()); }

struct GradientCase {
  const char* name;
  std::vector<Shape> inputs;
  Tensor (*function)(In);
};

const GradientCase kCases[] = {
    {"Add", {{3, 4}, {3, 4}}, [](In x) { return x[0] + x[1]; }},
    {"AddToItself", {{3, 4}}, [](In x) { return x[0] + x[0]; }},
    {"AddRow", {{3, 4}, {4}}, [](In x) { return x[0] + x[1]; }},
    {"SubtractColumn", {{3, 1}, {3, 4}}, [](In x) { return x[0] - x[1]; }},
    {"MultiplyOuter", {{3, 1}, {1, 4}}, [](In x) { return x[0] * x[1]; }},
    {"DivideByScalar", {{3, 4}, {}}, [](In x) { return x[0] / Positive(x[1]); }},
    {"Constants", {{5}}, [](In x) { return 2 / Positive(x[0]) + (1 - x[0]) / 3 - (1 + -x[0]); }},
    {"Maximum", {{3, 4}}, [](In x) { return Maximum(x[0], 0); }},
    {"ExpLogSqrt", {{3, 4}}, [](In x) { return Exp(x[0]) + Log(Sqrt(Positive(x[0]))); }},
    {"Minimum", {{3, 4}}, [](In x) { return Minimum(x[0], 0.5); }},
    {"LogSigmoid", {{3, 4}}, [](In x) { return LogSigmoid(x[0]); }},
    {"NormalCdf", {{3, 4}}, [](In x) { return NormalCdf(x[0]); }},
    {"TanhAndAbs", {{3, 4}}, [](In x) { return Tanh(x[0]) * Abs(x[0]); }},
    {"Largest", {{3, 4}}, [](In x) { return Largest(x[0], 0) * Largest(x[0], 1); }},
    {"CumulativeSums",
     {{3, 4}},
     [](In x) { return CumulativeSum(x[0], 0) * CumulativeSum(x[0], 1); }},
    {"Slices",
     {{3, 4}},
     [](In x) { return SliceRows(x[0], 1, 1) * SliceColumns(x[0], 2, 1) + x[0]; }},
    {"Concatenate",
     {{3, 2}, {3, 1}, {5}},
     [](In x) { return Concatenate({Concatenate({x[0], x[1], x[0]}, 1), x[2]}, 0); }},
    {"SortAndUnsort",
     {{3, 4}},
     [](In x) {
       const Sorted sorted = Sort(x[0]);
       return sorted.Unsort(CumulativeSum(sorted.values, 1)) * sorted.values;
     }},
    {"SumWithinEach", {{6, 2}}, [](In x) { return Ragged().SumWithinEach(x[0]); }},
    {"Cosines", {{3, 5}, {2, 5}}, [](In x) { return Cosines(x[0], x[1]); }},
    {"StripAndPad",
     {{6, 2}},
     [](In x) {
       const Sequences sequences(CpuDevice(), std::vector<int32_t>(6), 3,
                                 std::vector<int64_t>{1, 2});
       return sequences.Pad(Exp(sequences.Strip(x[0])));
     }},
    {"Lerp", {{3, 4}, {3, 4}, {3, 1}}, [](In x) { return Lerp(x[0], x[1], Sigmoid(x[2])); }},
    {"Means", {{3, 4}}, [](In x) { return Mean(x[0], 0) * Mean(x[0], 1) + Mean(x[0]); }},
    {"Softmax", {{3, 5}}, [](In x) { return Softmax(x[0]); }},
    {"LogSumExp", {{3, 5}}, [](In x) { return LogSumExp(x[0]); }},
    {"NormalizeRows", {{3, 5}}, [](In x) { return NormalizeRows(x[0]); }},
    {"TrilOfReshape", {{12}}, [](In x) { return Tril(Reshape(x[0], {3, 4})); }},
    {"MatMul", {{2, 3}, {3, 4}}, [](In x) { return MatMul(x[0], x[1]); }},
    {"Linear", {{2, 3}, {4, 3}}, [](In x) { return Linear(x[0], x[1]); }},
    {"OuterSumOfItself", {{5, 3}}, [](In x) { return OuterSum(x[0], x[0]); }},
    {"BothTransposed",
     {{3, 2}, {4, 3}},
     [](In x) { return MatMul(x[0], x[1], Transposed::kYes, Transposed::kYes); }},
    {"Embed", {{4, 3}}, [](In x) { return Embed(x[0], Ints({2, 0, 2})); }},
    {"RmsNormBesideResidual",
     {{3, 7}, {7}},
     [](In x) { return x[0] + RmsNorm(x[0], x[1], 1e-5F); }},
    {"AddRmsNorm",
     {{3, 7}, {3, 7}, {7}},
     [](In x) {
       const NormedSum y = AddRmsNorm(x[0], x[1], x[2], 1e-5F);
       return y.sum * y.normed + x[1];
     }},
    // The sum hands one buffer to both norms' inputs, and each must add to a copy of it.
    {"SharedGradient",
     {{3, 7}, {3, 7}, {7}},
     [](In x) {
       const Tensor norms = RmsNorm(x[0], x[2], 1e-5F) * RmsNorm(x[1], x[2], 1e-5F);
       return norms + (x[0] + x[1]);
     }},
    {"RmsNormColumns",
     {{3, 9}, {2}, {3}},
     [](In x) {
       return RmsNormColumns(RmsNormColumns(x[0], 0, 4, x[1], 1e-5F), 4, 3, x[2], 1e-5F) * x[0];
     }},
    {"AddBias", {{3, 4}, {4}}, [](In x) { return AddBias(AddBias(x[0], x[1]), x[1]) * x[0]; }},
    {"LayerNormBesideResidual",
     {{3, 7}, {7}, {7}},
     [](In x) { return x[0] + LayerNorm(x[0], x[1], x[2], 1e-5F); }},
    {"Gelu", {{3, 10}}, [](In x) { return Gelu(x[0]) + Gelu(x[0] * 2); }},
    {"GeluWithBiasAndDropout",
     {{6, 5}, {5}},
     [](In x) {
       return Gelu(x[0], x[1], {}, HalfOfRagged(), DropPlace::kBefore) +
              Gelu(x[0] * 2, x[1], {}, HalfOfRagged());
     }},
    {"AddBranch",
     {{6, 5}, {6, 5}, {5}},
     [](In x) { return AddBranch(x[0], x[1] * x[0], x[2], HalfOfRagged()) * x[1]; }},
    {"SoftmaxGates",
     {{3, 5}},
     [](In x) {
       const SoftmaxGates gates =
           SoftmaxGates::Select(x[0], {2, /*normalized=*/true, 0.7F}).OnTape(x[0]);
       return gates.weights + gates.probability_sums;
     }},
    {"Dropout", {{6, 5}}, [](In x) { return Drop(x[0], HalfOfRagged()) * x[0]; }},
    {"TakeRows", {{4, 3}}, [](In x) { return TakeRows(x[0], std::array{2, -1, 0}); }},
    {"PackedAttentionWithDropout",
     {{6, 24}},
     [](In x) { return PackedAttention(x[0], Ragged(), {2, 2, 4}, HalfOfRagged()); }},
    {"ExpertsWithBiases",
     {{4, 3}, {4, 3}, {4, 4}},
     [](In x) {
       const Plan plan = UnevenPlan();
       const Tensor inner = AddBias(Dispatch(x[0], plan), x[1], plan.offsets);
       return Combine(Gelu(inner, {}, plan.offsets), x[2], plan);
     }},
    {"SwiGlu", {{3, 10}}, [](In x) { return GatedUnit(x[0]); }},
    {"GeGlu", {{3, 10}}, [](In x) { return GatedUnit(x[0], Glu::TanhGelu()); }},
    {"SigmoidGate", {{3, 10}}, [](In x) { return GatedUnit(x[0], Glu::Sigmoid()); }},
    {"AttentionWithSinksAndAWindow",
     {{8, 20}, {4}},
     [](In x) {
       const Sequences sequences(CpuDevice(), std::vector<int32_t>(8), /*rows_each=*/4);
       return CausalAttention(x[0], 2, {4, 1, 3, 5}, {0.7, sequences.FirstKeys(2), x[1]});
     }},
    {"CausalConvolution",
     {{5, 3}, {3, 3}},
     [](In x) { return CausalConvolution(x[0], x[1], Ints({0, 1, 2, 0, 1})); }},
    {"DeltaRule",
     {{6, 10}, {6, 2}, {6, 2}},
     [](In x) {
       return DeltaRule(0.5 * x[0], Sigmoid(x[1]), LogSigmoid(x[2]), {1, 2, 3, 2}, 2,
                        Ints({0, 1, 2, 0, 1, 0}));
     }},
    {"SwiGluInPlace", {{3, 10}}, [](In x) { return GatedUnit(x[0] * 2); }},
    {"RopeAndAttention",
     {{6, kHeads.packed_width()}},
     [](In x) {
       return CausalAttention(Rope(x[0], RopeTable(CpuDevice(), 3, std::array{1.0, 0.1}), kHeads),
                              2, kHeads);
     }},
    {"Experts",
     {{4, 3}, {4, 6, 3}, {4, 4}},
     [](In x) {
       const Plan plan = UnevenPlan();
       const Tensor gate_up = GroupedLinear(Dispatch(x[0], plan), x[1], plan);
       return Combine(GatedUnit(gate_up, {}, plan.used_rows()), x[2], plan);
     }},
    {"Recompute",
     {{2, 3}, {3, 3}},
     [](In x) {
       const Tensor once = Recompute([x] { return Sigmoid(Linear(x[0], x[1])); });
       return Recompute([x, once] { return Linear(once, x[1]) + x[0]; });
     }},
};

class Backward : public testing::TestWithParam<GradientCase> {};

TEST_P(Backward, MatchesFiniteDifferences) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : GetParam().inputs) {
    inputs.push_back(RandomTensor(std::to_string(inputs.size()), shape));
  }
  const int64_t live = CpuDevice().allocator().usage().live_bytes;
  ExpectGradientsMatch(inputs, GetParam().function);
  EXPECT_EQ(CpuDevice().allocator().usage().live_bytes, live) << "the tape kept something";
}

INSTANTIATE_TEST_SUITE_P(Ops, Backward, testing::ValuesIn(kCases),
                         [](const auto& test) { return test.param.name; });

Tensor Tracked(Tensor x) {
  x.set_gradient(std::make_shared<Gradient>(x));
  return x;
}

// With one dimension and a head of c / classes, the sum of exponentials is a geometric series.
TEST(LinearCrossEntropy, IsRightInTheLastRowOfMoreThanTwoToThe31Logits) {
  constexpr int64_t kTokens = 43008, kClasses = 50304;
  static_assert(kTokens * kClasses > int64_t{1} << 31);
  std::vector<float> x(kTokens), head(kClasses);
  for (int64_t c = 0; c < kClasses; ++c) head[c] = static_cast<float>(c) / kClasses;
  std::vector<int32_t> targets(kTokens, -1);
  x.back() = 3;
  targets.back() = kClasses - 1;
  const std::vector<float> losses =
      LinearCrossEntropy(Tensor::FromFloats(CpuDevice(), {kTokens, 1}, x),
                         Tensor::FromFloats(CpuDevice(), {kClasses, 1}, head), Ints(targets), 0)
          .ToFloats();
  const double ratio = 3.0 / kClasses;
  EXPECT_NEAR(losses.back(), std::log(std::expm1(3) / std::expm1(ratio)) - (3 - ratio), 1e-4);
  EXPECT_EQ(std::ranges::count(losses, 0), kTokens - 1);
}

TEST(LinearCrossEntropy, EqualsTheComposedLossOverSeveralChunks) {
  constexpr int64_t kClasses = 9000;
  const int64_t tokens = CpuDevice().backend().LogitChunkElements() / kClasses + 600;
  const Tensor x = Tracked(RandomTensor("x", {tokens, 6}));
  const Tensor head = Tracked(RandomTensor("head", {kClasses, 6}));
  std::vector<int32_t> targets(tokens);
  for (int64_t t = 0; t < tokens; ++t) targets[t] = static_cast<int32_t>(t * 7919 % kClasses);

  const auto run = [&](const auto& losses) {
    Tape tape;
    const std::vector<float> values = losses().ToFloats();
    tape.Backward();
    return std::array{values, x.gradient()->Take().ToFloats(), head.gradient()->Take().ToFloats()};
  };
  const auto fused = run([&] { return LinearCrossEntropy(x, head, Ints(targets), 0.25F); });
  const auto composed = run([&] {
    Tensor losses = LogSumExp(Linear(x, head)) - Sum(x * Embed(head, Ints(targets)), 1);
    Minimize(losses, 0.25F);
    return losses;
  });
  for (size_t i = 0; i < fused.size(); ++i)
    EXPECT_LT(RelativeError(fused[i], composed[i]), 1e-5) << i;
}

TEST(CausalAttention, StaysFiniteWithEnormousScores) {
  constexpr HeadLayout kLayout{.heads = 2, .kv_heads = 1, .head_dim = 6};
  const Tensor qkv = Tracked(1e5 * RandomTensor("qkv", {9, kLayout.packed_width()}));
  Tape tape;
  const Tensor out = CausalAttention(qkv, 1, kLayout);
  Minimize(out);
  tape.Backward();
  EXPECT_TRUE(std::isfinite(Sum(out).Item()));
  EXPECT_TRUE(std::isfinite(Sum(qkv.gradient()->Take()).Item()));
}

// The share kept of n independent draws is within four standard errors of 1 - rate.
TEST(Dropout, KeepsItsShareIndependentlyAndPreservesTheMean) {
  constexpr int64_t kRows = 512;
  const Sequences sequences =
      Sequences::Packed(CpuDevice(), std::vector<int32_t>(kRows), std::vector<int64_t>(256, 2));
  const Tensor ones = Tensor::Full(CpuDevice(), {kRows, 64}, 1);
  const Dropouts dropouts(7, 0);
  const Tensor a = Drop(ones, dropouts.OfElements("a", 0.2, sequences));
  const Tensor b = Drop(ones, dropouts.OfElements("b", 0.2, sequences));
  EXPECT_THAT(a.ToFloats(), testing::Each(testing::AnyOf(0, testing::FloatEq(1.25F))));
  EXPECT_NEAR(Mean(a).Item(), 1, 4 * 0.5 / std::sqrt(ones.size()));
  EXPECT_NEAR(Mean(a * b).Item(), 1, 4 * 0.75 / std::sqrt(ones.size()));

  const Tensor paths = Drop(ones, dropouts.OfSequences("a", 0.2, sequences));
  const Tensor of_each = Mean(Reshape(paths, {256, 128}), 1);
  EXPECT_THAT(of_each.ToFloats(), testing::Each(testing::AnyOf(0, testing::FloatEq(1.25F))));
  EXPECT_NEAR(Mean(of_each).Item(), 1, 4 * 0.5 / 16);
  EXPECT_EQ(Drop(ones, Dropouts().OfElements("a", 0.2, sequences)).ToFloats(), ones.ToFloats());
}

TEST(Tape, StopGradientAndNoTapeCutTheGradient) {
  const Tensor x = Tracked(Tensor::Full(CpuDevice(), {}, 3));
  Tape tape;
  Minimize(x * StopGradient(x));
  {
    const NoTape no_tape;
    EXPECT_EQ((x * x).gradient(), nullptr);
  }
  tape.Backward();
  EXPECT_EQ(x.gradient()->Take().Item(), 3);
}

TEST(Tape, RecomputeKeepsOnlyItsOutputAndStillMinimizesInnerTerms) {
  const Tensor x = Tracked(Tensor::Full(CpuDevice(), {1024}, 3));
  const Allocator::Usage& usage = CpuDevice().allocator().usage();
  const int64_t before = usage.live_bytes;
  Tape tape;
  const Tensor unused = Recompute([x] {
    Minimize(x * x, 0.5F);
    return Exp(Sigmoid(x));
  });
  EXPECT_EQ(usage.live_bytes - before, 4096);
  tape.Backward();
  EXPECT_THAT(x.gradient()->Take().ToFloats(), testing::Each(3));
}

TEST(Ops, AMismatchNamesTheShapes) {
  EXPECT_THAT([] { RandomTensor("a", {2, 3}) * RandomTensor("b", {2, 4}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("[2, 3] and [2, 4]")));
}

TEST(Ops, RearrangeAsNumPyDoes) {
  using testing::ElementsAre;
  const Tensor x = Tensor::FromFloats(CpuDevice(), {2, 3}, std::vector<float>{1, -3, 2, 5, 5, 6});
  const Sorted sorted = Sort(x);
  EXPECT_THAT(sorted.values.ToFloats(), ElementsAre(2, 1, -3, 6, 5, 5));
  EXPECT_THAT(sorted.order.ToInts(), ElementsAre(2, 0, 1, 2, 0, 1));
  EXPECT_EQ(sorted.Unsort(sorted.values).ToFloats(), x.ToFloats());
  EXPECT_THAT(CumulativeSum(x, 0).ToFloats(), ElementsAre(1, -3, 2, 6, 2, 8));
  EXPECT_THAT(CumulativeSum(Abs(x), 1).ToFloats(), ElementsAre(1, 4, 6, 5, 10, 16));
  EXPECT_THAT(Concatenate({SliceColumns(x, 2, 1), SliceColumns(x, 0, 1)}, 1).ToFloats(),
              ElementsAre(2, 1, 6, 5));
  EXPECT_THAT(Concatenate({SliceRows(x, 1, 1), x}, 0).shape(), ElementsAre(3, 3));
  EXPECT_THROW(SliceColumns(x, 2, 2), Error);
  EXPECT_THROW(Concatenate({x, SliceRows(x, 0, 1)}, 1), Error);
}

}  // namespace
}  // namespace starmoe
