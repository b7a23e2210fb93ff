// The top-k options, balance losses and capacity, on logits small enough to work out by hand.

#include <gmock/gmock.h>

#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

// A linear router whose logits are its inputs.
struct Gate : LoneRouter {
  explicit Gate(const std::string& moe_keys, int64_t experts = 4)
      : LoneRouter({fmt::format("model={{width: {0}, moe: {{experts: {0}}}}}", experts),
                    "model.moe={balance_loss: {weight: 1}, router: {type: linear}}",
                    fmt::format("model.moe={{{}}}", moe_keys)}) {
    MakeGateTheIdentity(*this);
  }

  float Loss(const Tensor& logits, const std::vector<int64_t>& lengths = {}) {
    Route(logits, lengths);
    return aux_loss();
  }
};

// Makes `counts[e]` tokens that are all but certain of expert e, for each of four experts.
Tensor Certain(const std::vector<int64_t>& counts) {
  std::vector<float> logits;
  for (size_t e = 0; e < counts.size(); ++e) {
    for (int64_t i = 0; i < 4 * counts[e]; ++i) logits.push_back(i % 4 == int64_t(e) ? 30 : 0);
  }
  return Matrix(4, logits);
}

TEST(TopK, NormalisingAtTop1LeavesTheRouterNoGradient) {
  TinyModel tiny({"model.moe.top_k=1", "model.moe.balance_loss.type=none",
                  "model.moe.router.normalize_weights=true"});
  tiny.Train(1);
  EXPECT_THAT(tiny.Gradients().at("layers.0.moe.router.gate"), Each(0));
}

TEST(TopK, TiesGoToTheFirstExperts) {
  for (const char* recompute : {"train.recompute=false", "train.recompute=true"}) {
    TinyModel tiny({"model.moe.router.type=linear", recompute});
    tiny.Set("layers.1.moe.router.gate", std::vector<float>(4 * 32));
    tiny.Train(1, /*diagnose=*/true);
    Metrics metrics;
    tiny.task.Diagnose(metrics);
    EXPECT_THAT(*metrics.List("router/1/load"), ElementsAre(0.5, 0.5, 0, 0));
    EXPECT_EQ(*metrics.Scalar("router/1/dead_experts"), 2);
    EXPECT_DOUBLE_EQ(*metrics.Scalar("router/1/load_entropy"), 0.5);
  }
}

TEST(TopK, TheBiasSelectsButDoesNotWeigh) {
  Gate gate("router: {score: sigmoid, normalize_weights: true, weight_scale: 3, bias_rate: 1}");
  gate.Stored("bias").Upload(std::vector<float>{0, 0, 0, 0.4});
  const Routing routing = gate.Route(Matrix(4, {0, std::log(3.0F), -9, -std::log(3.0F)}));
  EXPECT_THAT(routing.weights.ToFloats(), Pointwise(FloatNear(1e-6), {0.0, 2.25, 0.0, 0.75}));
}

TEST(TopK, TheBiasTakesSmallStepsInABf16Model) {
  Gate gate("top_k: 1, router: {bias_rate: 1e-3}");
  gate.Stored("bias").Upload(std::vector<float>{9, 1, 1, 1});
  for (int step = 0; step < 1000; ++step) {
    gate.Route(Certain({1}));
    gate.FinishStep();
  }
  EXPECT_THAT(gate.Stored("bias").ToFloats(), Pointwise(FloatNear(1e-3), {8, 2, 2, 2}));
}

TEST(TopK, LoadsThatDifferByOneTokenMoveTheBiasApart) {
  Gate gate("top_k: 1, router: {bias_rate: 0.25}");
  gate.Route(Certain({40000, 841, 20000, 1}));
  gate.Route(Certain({840, 40000, 20840, 40840}));
  gate.FinishStep();
  EXPECT_THAT(gate.Stored("bias").ToFloats(), ElementsAre(0.25, -0.25, 0.25, -0.25));
}

TEST(TopK, GroupsAreJudgedByTheirBestFewTogether) {
  const Tensor logits = Matrix(6, {3, -9, -9, 1, 0.5, 0.9});
  Gate free("router: {score: sigmoid, groups: 2}", 6);
  EXPECT_THAT(Planned(free.Route(logits).plan), ElementsAre(1, 0, 0, 1, 0, 0));
  Gate limited("router: {score: sigmoid, groups: 2, top_groups: 1}", 6);
  EXPECT_THAT(Planned(limited.Route(logits).plan), ElementsAre(0, 0, 0, 1, 0, 1));
  EXPECT_EQ(limited.aux_loss(), free.aux_loss()) << "the loss counts the plain top k";
}

TEST(TopK, NoiseHasItsSizeInTrainingAndNoneOutside) {
  const Tensor ones = Tensor::Full(CpuDevice(), {5000, 4}, 1);
  const auto deviation = [](const Tensor& x) { return Sqrt(Mean((x - 1) * (x - 1))).Item(); };
  Gate noisy("router: {noise: 2}"), jittery("router: {jitter: 0.3}");
  EXPECT_NEAR(deviation(noisy.Route(ones).scores), 2.0 / 4, 0.01);
  const Tensor jittered = jittery.Route(ones).scores;
  EXPECT_NEAR(deviation(jittered), 0.3 / std::sqrt(3), 0.003);
  EXPECT_THAT(jittered.ToFloats(), Each(FloatNear(1, 0.3)));
  EXPECT_NE(jittery.Route(ones).scores.ToFloats(), jittered.ToFloats());
  EXPECT_EQ(deviation(noisy.Evaluate(ones).scores) + deviation(jittery.Evaluate(ones).scores), 0);
}

TEST(TopK, NoiseIsTheSameHoweverTheBatchIsSplit) {
  Overrides overrides = {"model.moe={balance_loss: {type: sequence}, z_loss_weight: 0.1}",
                         "model.moe.router={update: per_step, noise: 1, jitter: 0.2}"};
  TinyModel whole(overrides);
  overrides.emplace_back("train.micro_batch_size=1");
  TinyModel parts(overrides);
  EXPECT_NEAR(parts.Train(1).aux_loss, whole.Train(1).aux_loss, 1e-6);
  const HostTensors gradients = parts.Gradients();
  for (const auto& [name, gradient] : whole.Gradients()) {
    EXPECT_LT(RelativeError(gradients.at(name), gradient), 1e-5) << name;
  }
}

TEST(BalanceLoss, IsOneAtBalanceAndTheExpertCountOnCollapse) {
  const Tensor in_turn = Matrix(4, {0, 1, 2, 3, 1, 2, 3, 0, 2, 3, 0, 1, 3, 0, 1, 2});
  for (const char* type : {"switch", "gshard", "sequence", "global"}) {
    for (const int64_t k : {1, 2, 3, 4}) {
      Gate gate(fmt::format("top_k: {}, balance_loss: {{type: {}}}", k, type));
      EXPECT_NEAR(gate.Loss(in_turn), 1, 1e-6) << type << k;
    }
    Gate gate(fmt::format("top_k: 1, balance_loss: {{type: {}}}", type));
    EXPECT_NEAR(gate.Loss(Certain({0, 5})), 4, 1e-5) << type;
  }
}

TEST(BalanceLoss, ASigmoidRouterCannotHideInTinyScores) {
  Gate gate("router: {score: sigmoid, normalize_weights: true}");
  const Routing routing = gate.Route(Tensor::Full(CpuDevice(), {3, 4}, -60));
  EXPECT_NEAR(gate.aux_loss(), 1, 1e-6);
  EXPECT_THAT(Sum(routing.weights, 1).ToFloats(), Each(1));
}

TEST(BalanceLoss, TheSequenceLossSeesWhatTheBatchHides) {
  const Tensor logits = Certain({2, 2, 2, 2});
  EXPECT_NEAR(Gate("top_k: 1").Loss(logits, {2, 6}), 1, 1e-6);
  EXPECT_NEAR(Gate("top_k: 1, balance_loss: {type: sequence}").Loss(logits, {2, 6}),
              (4 + 4.0 / 3) / 2, 1e-6);
}

TEST(BalanceLoss, TheGlobalLossDividesByAllOfTheStepsTokens) {
  Gate gate("top_k: 1, balance_loss: {type: global}");
  EXPECT_NEAR(gate.Loss(Certain({3})), 4, 1e-6);
  EXPECT_NEAR(gate.Loss(Certain({0, 13})), 4 * 13.0 / 16, 1e-6);
  gate.FinishStep();
  EXPECT_NEAR(gate.Loss(Certain({1})), 4, 1e-6);
}

TEST(BalanceLoss, ARepeatedMicroBatchGivesTheGlobalLossTheSameGradient) {
  Gate gate("balance_loss: {type: global}");
  const Tensor x = RandomTensor("x", {9, 4});
  const auto gradient = [&] {
    Tape tape;
    gate.Route(x);
    tape.Backward();
    return gate.parameters.buckets()[0].members[0].value.gradient()->Take().ToFloats();
  };
  const std::vector<float> first = gradient();
  for (int i = 1; i < 4; ++i) EXPECT_LT(RelativeError(gradient(), first), 1e-5) << i;
}

TEST(ZLoss, IsTheSquaredLogSumExp) {
  Gate gate("z_loss_weight: 1, balance_loss: {type: none}");
  EXPECT_NEAR(gate.Loss(Tensor::Full(CpuDevice(), {3, 4}, 2)), std::pow(2 + std::log(4), 2), 1e-5);
}

TEST(Capacity, MoreThanTheTokensIsDropless) {
  const Overrides three_tokens = {"data.seq_len=3", "train.batch_size=1"};
  TinyModel dropless(three_tokens),
      roomy({three_tokens[0], three_tokens[1], "model.moe.capacity_factor=8"});
  dropless.Train(3);
  roomy.Train(3);
  EXPECT_TRUE(roomy.Stored() == dropless.Stored());
}

TEST(Capacity, KeptAndDroppedPairsAddUp) {
  for (const double factor : {0.01, 0.5, 1.0, 1.3, 2.0}) {
    Gate gate(fmt::format("capacity_factor: {}", factor));
    const Tensor kept = Matrix(4, Planned(gate.Route(RandomTensor("x", {21, 4})).plan));
    const Metrics metrics = gate.FinishStep();
    EXPECT_EQ(Sum(kept).Item() + *metrics.Scalar("router/0/dropped_pairs"), 21 * 2) << factor;
    EXPECT_THAT(Sum(kept, 0).ToFloats(), Each(testing::Le(std::ceil(factor * 10.5))));
  }
}

// All three tokens want expert 0, which has room for one. It is the second choice of the last.
TEST(Capacity, EachOrderKeepsItsOwnTokenAndNothingIsRenormalised) {
  const Tensor logits = Matrix(4, {0.1, 0, 0, 0, 0.5, 0, 0, 0, 2, 2.1, -9, -9});
  const auto kept_by_first = [&](const char* order) {
    Gate gate(fmt::format("capacity_factor: 0.5, drop_order: {}", order));
    const std::vector<float> planned = Planned(gate.Route(logits).plan);
    EXPECT_EQ(Sum(Matrix(4, Planned(gate.Evaluate(logits).plan))).Item(), 6);
    return std::vector{planned[0], planned[4], planned[8]};
  };
  EXPECT_THAT(kept_by_first("position"), ElementsAre(1, 0, 0));
  EXPECT_THAT(kept_by_first("batch_priority"), ElementsAre(0, 1, 0));
  EXPECT_THAT(kept_by_first("weight"), ElementsAre(0, 0, 1));
  EXPECT_EQ(Gate("capacity_factor: 0.5, router: {normalize_weights: true}")
                .Route(logits)
                .weights.ToFloats(),
            Gate("router: {normalize_weights: true}").Route(logits).weights.ToFloats());
}

TEST(TopK, ImpossibleSettingsAreRefusedByKey) {
  const auto refusal = [](const char* moe_keys, const char* part) {
    EXPECT_THAT([=] { Gate{moe_keys}; }, testing::ThrowsMessage<Error>(testing::HasSubstr(part)));
  };
  refusal("router: {groups: 3}", "model.moe.router.groups (3) must divide");
  refusal("router: {groups: 4, top_groups: 1}", "router.top_groups (1) leaves 1 experts");
  refusal("router: {groups: 2, top_groups: 3}", "top_groups must be at most 2");
  refusal("balance_loss: {type: load_importance}", "needs model.moe.router.noise");
  refusal("router: {type: remoe, jitter: 0.1}", "unknown key 'model.moe.router.jitter'");
}

}  // namespace
}  // namespace starmoe
