// What the routers that steer their load, or pick by novelty or gain, are meant to achieve.

#include <gmock/gmock.h>

#include <algorithm>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "routing/routers/cutoffs.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::Each;
using testing::FloatNear;

// Inputs with a common offset, so that a plain top k of them is far from even.
Tensor Lopsided(int64_t step, int64_t tokens = 2048) {
  return RandomTensor(std::to_string(step), {tokens, 32}) + 2 * RandomTensor("offset", {32});
}

std::vector<float> Loads(const Routing& routing) {
  return Mean(routing.selection.mask, 0).ToFloats();
}

LoneRouter& Trained(LoneRouter& lone, int64_t steps) {
  lone.reported = false;
  for (int64_t step = 0; step < steps; ++step) {
    lone.Route(Lopsided(step));
    lone.FinishStep();
  }
  return lone;
}

TEST(Cutoffs, AreTheQuantilesOfAnyScale) {
  for (const auto& [deviation, mean] : {std::pair(0.2, 0.0), {1, -3}, {5, 2}}) {
    const Tensor merits = deviation * RandomTensor("merits", {4000, 3}) + mean;
    for (const float count : {40.F, 1000.F, 3000.F}) {
      const Tensor cutoff =
          CutoffFor(CountsAboveLevels(merits), Tensor::Full(CpuDevice(), {}, count));
      EXPECT_THAT(Sum(Greater(merits, cutoff), 0).ToFloats(), Each(FloatNear(count, 12)));
    }
  }
}

TEST(Balancing, EvensOutALopsidedLoad) {
  LoneRouter plain({"model.moe.router={type: linear}"});
  EXPECT_GT(std::ranges::max(Loads(plain.Route(Lopsided(9)))), 0.7);
  for (const auto& [router, slack] : {std::pair("{type: linear, quantile_balancing: true}", 0.04F),
                                      {"{type: threshold, warmup_steps: 0}", 0.04F},
                                      {"{type: threshold}", 0.005F},
                                      {"{type: sinkhorn}", 0.06F}}) {
    LoneRouter lone({fmt::format("model.moe.router={}", router)});
    EXPECT_THAT(Loads(Trained(lone, 6).Route(Lopsided(9))), Each(FloatNear(0.5, slack))) << router;
  }
}

TEST(Steering, HoldsTheMeanAtKWhileTokensDiffer) {
  for (const char* type : {"top_p", "gain", "threshold"}) {
    LoneRouter lone(
        {fmt::format("model.moe={{experts: 8, top_k: 3, router: {{type: {}}}}}", type)});
    const Tensor counts = Sum(Trained(lone, 3).Evaluate(Lopsided(9)).selection.mask, 1);
    EXPECT_NEAR(Mean(counts).Item(), 3, 0.06) << type;
    EXPECT_GT(Mean(Abs(counts - 3)).Item(), 0.2) << type;
  }
}

TEST(TopP, TakesTheExpertThatCrossesTheThreshold) {
  LoneRouter lone({"model.width=4", "model.moe.router={type: top_p, threshold: 0.6}"});
  MakeGateTheIdentity(lone);
  const Tensor p = Matrix(4, {0.1, 0.7, 0.1, 0.1, 0.3, 0.1, 0.2, 0.4, 0.25, 0.25, 0.25, 0.25});
  EXPECT_THAT(lone.Evaluate(Log(p)).selection.mask.ToFloats(),
              testing::ElementsAre(0, 1, 0, 0, 1, 0, 0, 1, 1, 1, 1, 0));
}

TEST(Novelty, PassesOverAnExpertThatRepeatsTheFirst) {
  LoneRouter lone({"model.width=4", "model.moe.router={type: novelty}"});
  MakeGateTheIdentity(lone);
  // Experts 0 and 1 both hold the first axis, expert 2 the second, and expert 3 the last.
  lone.Stored("bases").Upload(std::vector<float>{1, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1});
  EXPECT_THAT(lone.Evaluate(Matrix(4, {3, 2, 1, 0.5})).selection.mask.ToFloats(),
              testing::ElementsAre(1, 0, 1, 0));
}

TEST(Novelty, BasesFindThePrincipalSubspaceAtAnyScale) {
  for (const double scale : {1e-2, 1e2}) {
    LoneRouter lone({"model.width=4", "model.moe={experts: 1, top_k: 1}",
                     "model.moe.router={type: novelty, basis_rank: 2}"});
    for (int step = 0; step < 80; ++step) {
      lone.Route(scale * RandomTensor(std::to_string(step), {256, 4}) *
                 Matrix(4, {0.3, 3, 0.2, 2}));
      lone.FinishStep();
    }
    const Tensor basis = Reshape(lone.Stored("bases"), {2, 4});
    EXPECT_THAT(Sum(basis * basis, 0).ToFloats(),
                testing::Pointwise(FloatNear(2e-3), {0.F, 1.F, 0.F, 1.F}));
  }
}

// The slopes' size is planted as e to the first feature.
TEST(Gain, LearnsWhichTokensHaveLargeSlopes) {
  LoneRouter lone({"model.width=4", "model.moe.router={type: gain, estimate_weight: 1}"});
  const Tensor x = RandomTensor("x", {4096, 4}),
               estimator = lone.parameters.declared().back().value;
  const Routing routing = lone.Route(x);
  const Tensor slopes = 1e-5 * routing.selection.mask * Exp(0.5 * SliceColumns(x, 0, 1)) *
                        RandomTensor("slopes", {4096, 4});
  for (int step = 0; step < 60; ++step) {
    {
      Tape tape;
      Minimize(lone.router->HindsightLoss(routing, slopes));
      tape.Backward();
    }
    estimator.Assign(estimator - estimator.gradient()->Take());
  }
  const Tensor expected = Matrix(4, {1, 0, 0, 0});  // The estimate is divided by √4.
  EXPECT_THAT((estimator - expected).ToFloats(), Each(FloatNear(0, 0.15)));
}

}  // namespace
}  // namespace starmoe
