// The self-test's comparison of gradients, with faults planted in its input.

#include "recipes/selftest/gradient_check.h"

#include <gmock/gmock.h>

#include <cmath>

#include "engine/cpu/cpu_backend.h"
#include "recipes/selftest/suite.h"

namespace starmoe {
namespace {

using testing::HasSubstr;

GradientBaseline BaselineOf(const std::string& name) {
  const std::vector<SelftestModel> models = SelftestModels();
  const Recipe& recipe = std::ranges::find(models, name, &SelftestModel::name)->recipe;
  return GradientCheck(recipe, NewCpuBackend(), /*ranks=*/1).Baseline();
}

class EveryModelsGradients : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Selftest, EveryModelsGradients,
                         testing::Values("decoder", "wide_heads", "hybrid", "latent", "bert",
                                         "vit"),
                         [](const auto& test) { return test.param; });

// This shows that no tensor's gradient is zero, or so noisy that its tolerance passes anything.
TEST_P(EveryModelsGradients, ASmallErrorInAnyOneTensorIsNamed) {
  const GradientBaseline baseline = BaselineOf(GetParam());
  for (const auto& [precision, factor] : {std::pair(Precision::kFp32, 1.002F),
                                          {Precision::kInt16, 1.02F},
                                          {Precision::kBf16, 1.25F}}) {
    const StepGradients& right = precision == Precision::kBf16 ? baseline.bf16 : baseline.fp32;
    ASSERT_TRUE(CompareGradients(right, precision, baseline).passed);
    for (const auto& [name, gradient] : right.tensors) {
      StepGradients wrong{{{name, gradient}}, right.objective};
      for (float& value : wrong.tensors[name].values) value *= factor;
      const CaseResult result = CompareGradients(wrong, precision, baseline);
      EXPECT_FALSE(result.passed) << name << " in " << Name(precision) << ": " << result.error;
      EXPECT_THAT(result.detail, HasSubstr(name));
    }
  }
}

TEST(GradientCheck, FindsOneExpertOneHeadOrOneNan) {
  const GradientBaseline baseline = BaselineOf("decoder");
  const auto verdict = [&](const std::string& name, int64_t first, int64_t count, float value) {
    StepGradients step = baseline.bf16;
    std::fill_n(step.tensors.at(name).values.begin() + first, count, value);
    const CaseResult result = CompareGradients(step, Precision::kBf16, baseline);
    return result.passed ? "passed" : result.detail;
  };
  EXPECT_THAT(verdict("layers.0.moe.experts.down", 2 * 48 * 24, 48 * 24, 0),
              HasSubstr("experts.down, expert 2"));
  EXPECT_THAT(verdict("layers.0.attention.qkv", 256 * 48, 32 * 48, 0),
              HasSubstr("qkv, rows 256 to 287"));
  EXPECT_THAT(verdict("norm", 3, 1, NAN), HasSubstr("of norm is off by nan"));
}

TEST(GradientCheck, RightGradientsDoNotExcuseAWrongLossOrWrongRoutes) {
  const GradientBaseline baseline = BaselineOf("bert");
  StepGradients step = baseline.fp32;
  step.objective *= 1.001;
  const CaseResult loss = CompareGradients(step, Precision::kFp32, baseline);
  EXPECT_FALSE(loss.passed);
  EXPECT_THAT(loss.detail, HasSubstr("the loss is"));
  step = baseline.fp32;
  step.rerouted = 0.1;
  const CaseResult routes = CompareGradients(step, Precision::kFp32, baseline);
  EXPECT_FALSE(routes.passed);
  EXPECT_THAT(routes.detail, HasSubstr("10.0% of the tokens"));
}

// Each expert takes the part of the next one, so every token is rerouted.
TEST(GradientCheck, PinnedRoutesAreFollowedAndCounted) {
  Recipe recipe = SelftestModels().back().recipe;
  recipe.model.moe.top_k = 1;
  recipe.train.batch_size = recipe.train.micro_batch_size;
  Device device(NewCpuBackend());
  const StepGradients free = TakeFirstStep(recipe, recipe.RandomData(), device, Precision::kFp32);
  StepRoutes turned = free.routes;
  ASSERT_EQ(turned.size(), 1);
  for (auto row = turned[0].begin(); row != turned[0].end(); row += 4)
    std::rotate(row, row + 1, row + 4);
  const StepGradients pinned =
      TakeFirstStep(recipe, recipe.RandomData(), device, Precision::kFp32, &turned);
  EXPECT_EQ(pinned.rerouted, 1);
  EXPECT_NE(pinned.objective, free.objective);
}

}  // namespace
}  // namespace starmoe
