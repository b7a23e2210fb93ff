// The routers that give tokens differing numbers of experts.

#include <gmock/gmock.h>

#include <cmath>

#include "engine/ops/math.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

// Two experts whose probabilities are p and 1 - p, for each p.
Tensor LogitsOf(const std::vector<float>& first_probabilities) {
  std::vector<float> logits;
  for (const float p : first_probabilities)
    logits.insert(logits.end(), {std::log(p), std::log(1 - p)});
  return Matrix(2, logits);
}

TEST(ExpertChoice, TakesItsQuotaInTrainingAndWhatReachesItsCutOffOutside) {
  LoneRouter lone({"model={width: 2, moe: {experts: 2, top_k: 1, capacity_factor: 0.9}}",
                   "model.moe.router={type: expert_choice, evaluation: non_causal}"});
  MakeGateTheIdentity(lone);
  EXPECT_THAT(Planned(lone.Route(LogitsOf({0.9, 0.2, 0.6, 0.7, 0.4})).plan),
              ElementsAre(1, 0, 0, 1, 0, 0, 1, 0, 0, 1));
  EXPECT_EQ(*lone.FinishStep().Scalar("router/0/unrouted_share"), 0.2);
  EXPECT_THAT(lone.Stored("cutoff").ToFloats(), Pointwise(FloatNear(1e-6), {0.7, 0.6}));

  const Tensor later = LogitsOf({0.71, 0.69, 0.8});
  EXPECT_THAT(Planned(lone.Evaluate(later, RouteDriver::ForGeneration()).plan),
              ElementsAre(1, 0, 0, 0, 1, 0));
  EXPECT_THAT(Planned(lone.Evaluate(later).plan), ElementsAre(0, 0, 0, 1, 1, 0));

  lone.Route(LogitsOf({0.1}));
  lone.FinishStep();
  EXPECT_NEAR(lone.Stored("cutoff").ToFloats()[0], (0.99 * 0.7 + 0.1) / 1.99, 1e-6);
}

TEST(ExpertChoice, TheCausalRuleKeepsTheMeanNumberOfExperts) {
  LoneRouter lone({"model.moe.router.type=expert_choice"});
  for (int step = 0; step < 20; ++step) {
    lone.Route(RandomTensor(std::to_string(step), {512, 32}));
    lone.FinishStep();
  }
  const Tensor mask = lone.Evaluate(RandomTensor("held out", {4096, 32})).selection.mask;
  EXPECT_THAT(Mean(mask, 0).ToFloats(), Each(FloatNear(0.5, 0.03)));
}

TEST(ReMoe, TheCoefficientFollowsTheSparsity) {
  LoneRouter lone({"model={width: 4, moe: {top_k: 1, router: {type: remoe, l1_start: 0.5}}}"});
  MakeGateTheIdentity(lone);
  const Routing dense = lone.Route(Matrix(4, {2, 4, 0, -1, 6, -1, -1, -1}));
  EXPECT_THAT(dense.weights.ToFloats(), ElementsAre(2, 4, 0, 0, 6, 0, 0, 0));
  EXPECT_EQ(lone.aux_loss(), 0.5 * 4 * (1 * 4 + 0.5 * 2));
  EXPECT_FLOAT_EQ(*lone.FinishStep().Scalar("router/0/l1_coefficient"), 0.6);
  lone.Route(Matrix(4, {1, 1, -1, -1, -1, -1, -1, -1}));  // Exactly on target.
  EXPECT_FLOAT_EQ(*lone.FinishStep().Scalar("router/0/l1_coefficient"), 0.5);
}

TEST(ReMoe, OneCoefficientBringsTheWholeModelToK) {
  TinyModel tiny({"model.moe={experts: 8, top_k: 1, router: {type: remoe, l1_start: 1e-3}}",
                  "train.steps=150"});
  // A layer with no active expert would by itself only ever lower the coefficient.
  tiny.Set("layers.0.moe.router.gate", std::vector<float>(8 * 32));
  tiny.Train(130);
  double experts = 0;
  for (int step = 0; step < 20; ++step) {
    Metrics metrics;
    tiny.Train(1, /*diagnose=*/true);
    tiny.task.Diagnose(metrics);
    ASSERT_EQ(*metrics.Scalar("router/0/experts_per_token"), 0);
    ASSERT_EQ(*metrics.Scalar("router/0/l1_coefficient"),
              *metrics.Scalar("router/1/l1_coefficient"));
    experts += *metrics.Scalar("router/1/experts_per_token") / 2 / 20;
  }
  EXPECT_NEAR(experts, 1, 0.15);
}

class DynMoe : public testing::Test {
 protected:
  DynMoe() { MakeGateTheIdentity(lone); }

  std::vector<float> AliveAfter(int steps, const Tensor& x) {
    for (; steps > 0; --steps) {
      lone.Route(x);
      lone.FinishStep();
    }
    return lone.Stored("alive").ToFloats();
  }

  LoneRouter lone{
      {"model.width=4", "model.moe.router={type: dynmoe, initial_experts: 3, adapt_every: 8}"}};
};

TEST_F(DynMoe, AveragesTheLivingExpertsPassedAndFallsBackOnlyOutsideTraining) {
  lone.Stored("threshold").Upload(std::vector<float>{0, 0.6, 0, 0});
  const Tensor x = Matrix(4, {1, 1, 1, 1, -3, -1, -2, 5});
  EXPECT_THAT(lone.Route(x).weights.ToFloats(), ElementsAre(0.5, 0, 0.5, 0, 0, 0, 0, 0));
  EXPECT_THAT(lone.Evaluate(x).weights.ToFloats(), ElementsAre(0.5, 0, 0.5, 0, 0, 1, 0, 0));
}

TEST_F(DynMoe, TheLossIgnoresTheDeadExceptForTheirLength) {
  lone.Stored("gate").Assign(Matrix(4, {3, 4, 0, 0, 2, 0, 0, 0, 0, 0, 1, 0, 8, 0, 0, 0}));
  lone.Route(RandomTensor("x", {2, 4}));
  EXPECT_NEAR(lone.aux_loss(), 0.01 * (0.6 * std::sqrt(2) + (5 + 2 + 1 + 8) / 4.0), 1e-7);
}

// Steps 5 and 6 of each 8 are watched.
TEST_F(DynMoe, IdleExpertsDieAndUnroutedTokensReviveTheFirstFreeSlot) {
  const Tensor for_all = Matrix(4, {1, 1, 1, 1}), for_first = Matrix(4, {1, -1, -1, 0});
  lone.Stored("threshold").Upload(std::vector<float>(4, 0.1));
  EXPECT_THAT(AliveAfter(4, for_all), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(AliveAfter(1, for_first), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(AliveAfter(1, for_first), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(AliveAfter(6, for_all), ElementsAre(1, 0, 0, 0));

  AliveAfter(1, Matrix(4, {1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0}));
  EXPECT_THAT(AliveAfter(1, Matrix(4, {0, 0, 0, 4})), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(lone.Stored("gate").Slice(0, {8}).ToFloats(),
              Pointwise(FloatNear(1e-6), {1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.6, 0.8}));
  EXPECT_THAT(lone.Stored("threshold").ToFloats(), ElementsAre(0.1F, 0, 0.1F, 0.1F));
}

TEST_F(DynMoe, WhenAllDieOneIsRevived) {
  EXPECT_THAT(AliveAfter(6, Matrix(4, {-1, -1, -1, 0})), ElementsAre(1, 0, 0, 0));
}

}  // namespace
}  // namespace starmoe
