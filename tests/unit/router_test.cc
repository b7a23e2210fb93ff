// What every registered router must satisfy, and then what is particular to top-k routing.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "engine/ops/math.h"
#include "tests/support/tensors.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

using testing::Each;
using testing::ElementsAre;

class EveryRouter : public testing::TestWithParam<std::string> {
 protected:
  static Overrides With(Overrides overrides) {
    overrides.insert(overrides.begin(), "model.moe.router.type=" + GetParam());
    return overrides;
  }
};

std::vector<std::string> RouterNames() {
  std::vector<std::string> names;
  for (const auto& type : RouterTypes()) names.push_back(type.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Routers, EveryRouter, testing::ValuesIn(RouterNames()),
                         [](const auto& test) { return test.param; });

// At top-1 with no auxiliary loss, the gate's weight is the only path from the task to the router.
TEST_P(EveryRouter, LearnsFromTheTaskAloneAtTop1) {
  TinyModel tiny(With({"model.moe.top_k=1", "model.moe.balance_loss.weight=0", "optimizer.lr=0",
                       "model.layers=1", "model.init_std=0.3"}));
  tiny.Train(1);

  // The first batch again, with the state that it was routed by, and the selection held fixed.
  const TokenBatch batch = tiny.task.data().train.get(0, tiny.recipe.train.batch_size);
  RouteDriver driver;
  const auto loss = [&] {
    const Tensor hidden =
        tiny.model.Forward(Tensor::FromInts(tiny.device, batch.inputs), 16, {driver});
    const Tensor targets = Embed(tiny.model.head(), Tensor::FromInts(tiny.device, batch.targets));
    return Mean(LogSumExp(Linear(hidden, tiny.model.head())) - Sum(hidden * targets, 1)).Item();
  };
  loss();

  int checked = 0;
  for (const auto& [name, gradient] : tiny.Gradients()) {
    if (name.find(".router.") == std::string::npos) continue;
    const double norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    ASSERT_GT(norm, 1e-3) << name;
    const std::vector<float> start = tiny.Stored().at(name);
    const auto loss_along = [&, &name = name, &gradient = gradient](double step) {
      std::vector<float> moved = start;
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += step * gradient[i] / norm;
      tiny.Set(name, moved);
      return loss();
    };
    EXPECT_NEAR((loss_along(0.03) - loss_along(-0.03)) / 0.06, norm, 0.01 * norm) << name;
    tiny.Set(name, start);
    ++checked;
  }
  EXPECT_GT(checked, 0);
}

TEST_P(EveryRouter, RecomputeChangesNoBit) {
  for (const char* precision : {"precision=fp32", "precision=bf16"}) {
    const Overrides common =
        With({precision, "train.micro_batch_size=2", "model.moe.z_loss_weight=0.01"});
    Overrides with_recompute = common;
    with_recompute.emplace_back("train.recompute=true");
    TinyModel stored(common), recomputed(with_recompute);
    EXPECT_EQ(stored.Train(4, true).result.aux_loss, recomputed.Train(4, true).result.aux_loss);
    EXPECT_TRUE(stored.Stored() == recomputed.Stored()) << precision;
    Metrics once, twice;
    stored.task.Diagnose(once);
    recomputed.task.Diagnose(twice);
    EXPECT_EQ(once.entries(), twice.entries());
  }
}

TEST_P(EveryRouter, EvaluationAndDiagnosticsChangeNoBit) {
  TinyModel left_alone(With({})), watched(With({}));
  left_alone.Train(10);
  for (int step = 0; step < 10; ++step) {
    watched.Train(1, /*diagnose=*/true);
    Metrics metrics;
    watched.task.Evaluate(2, metrics);
    watched.task.Diagnose(metrics);
    ASSERT_NE(metrics.Scalar("valid_loss"), nullptr);
  }
  EXPECT_TRUE(left_alone.Stored() == watched.Stored());
}

TEST_P(EveryRouter, StaysInFp32UnderBf16) {
  TinyModel tiny(With({"precision=bf16"}));
  for (const Parameters::Bucket& bucket : tiny.parameters.buckets()) {
    for (const Parameters::Member& member : bucket.members) {
      if (member.name.find(".router.") == std::string::npos) continue;
      EXPECT_EQ(member.value.dtype(), DType::kF32) << member.name;
    }
  }
  Parameters parameters(CpuDevice(), DType::kBF16);
  const auto router =
      tiny.recipe.model.moe.router->NewRouter({32, 4, 2, 0.1, {}}, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  parameters.Initialize(0);
  const Tensor x = Cast(RandomTensor("x", {9, 32}), DType::kBF16);
  EXPECT_EQ(RouteDriver().Route(0, *router, x).scores.ToFloats(),
            router->Score(Cast(x, DType::kF32)).ToFloats());
}

TEST(TopK, NormalisingAtTop1LeavesTheRouterNoGradient) {
  TinyModel tiny({"model.moe.top_k=1", "model.moe.balance_loss.type=none",
                  "model.moe.router.normalize_weights=true"});
  tiny.Train(1);
  EXPECT_THAT(tiny.Gradients().at("layers.0.moe.router.gate"), Each(0));
}

TEST(TopK, TiesGoToTheFirstExpertsAndAStarvedExpertHasNoGradient) {
  for (const char* recompute : {"train.recompute=false", "train.recompute=true"}) {
    TinyModel tiny({"model.moe.router.type=linear", recompute});
    const auto last_expert = [&](const char* name) {
      const std::vector<float> all = tiny.Gradients().at(name);
      return std::vector(all.end() - std::ssize(all) / 4, all.end());
    };
    tiny.Train(1);
    EXPECT_THAT(last_expert("layers.1.moe.experts.down"), testing::Not(Each(0)));

    tiny.Set("layers.1.moe.router.gate", std::vector<float>(4 * 32));
    tiny.Train(1, /*diagnose=*/true);
    Metrics metrics;
    tiny.task.Diagnose(metrics);
    EXPECT_THAT(*metrics.List("router/1/load"), ElementsAre(0.5, 0.5, 0, 0));
    EXPECT_EQ(*metrics.Scalar("router/1/dead_experts"), 2);
    EXPECT_DOUBLE_EQ(*metrics.Scalar("router/1/load_entropy"), 0.5);
    EXPECT_THAT(last_expert("layers.1.moe.experts.down"), Each(0));
    EXPECT_THAT(last_expert("layers.1.moe.experts.gate_up"), Each(0));
  }
}

TEST(SwitchLoss, IsOneAtBalanceAndTheExpertCountOnCollapse) {
  constexpr int64_t kExperts = 8;
  const AuxiliaryLosses unweighted{.balance = {.weight = 1}};
  const auto loss = [&](int64_t k, const auto& logit) {
    std::vector<float> values(kExperts * kExperts);
    for (size_t i = 0; i < values.size(); ++i) values[i] = logit(i / kExperts, i % kExperts);
    const Tensor logits = Tensor::FromFloats(CpuDevice(), {kExperts, kExperts}, values);
    return unweighted.Compute(logits, TopKMask(logits, k), k).Item();
  };
  for (const int64_t k : {1, 2, 3, 8}) {
    EXPECT_NEAR(loss(k, [](int64_t t, int64_t e) { return (t + e) % kExperts; }), 1, 1e-6) << k;
  }
  EXPECT_NEAR(loss(1, [](int64_t, int64_t e) { return e == 5 ? 30 : 0; }), kExperts, 1e-5);
}

TEST(ZLoss, IsTheSquaredLogSumExp) {
  EXPECT_NEAR(ZLoss(Tensor::Full(CpuDevice(), {3, 4}, 2)).Item(), std::pow(2 + std::log(4), 2),
              1e-5);
}

}  // namespace
}  // namespace starmoe
