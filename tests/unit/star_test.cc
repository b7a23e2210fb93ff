#include <gmock/gmock.h>

#include <cmath>

#include "engine/ops/math.h"
#include "routing/geometry/spectrum.h"
#include "tests/support/tensors.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

// Orthonormal rows.
Tensor Axes(int64_t count, int64_t width) {
  std::vector<float> values(count * width);
  OrthonormalRows()(Random(0, "axes"), {count, width}, values);
  return Tensor::FromFloats(CpuDevice(), {count, width}, values);
}

// A column of 1, ratio, ratio^2, ...
Tensor Geometric(int64_t count, double ratio) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = std::pow(ratio, i);
  return Tensor::FromFloats(CpuDevice(), {count, 1}, values);
}

// One STAR router, fed inputs whose variance along axis i is scale^2 * 0.49^i.
class PlantedInputs {
 public:
  static constexpr int64_t kWidth = 24, kExperts = 4;

  PlantedInputs(const Overrides& overrides, double scale) : scale_(scale) {
    router_ = TinyRecipe(overrides).model.moe.router->NewRouter({kWidth, kExperts, 1, 0.1, {}},
                                                                Scope(parameters_));
    parameters_.Allocate(Parameters::Use::kTraining);
    parameters_.Initialize(0);
  }

  Tensor Batch(int64_t step) const {
    return MatMul(RandomTensor(std::to_string(step), {256, kWidth}),
                  scale_ * Geometric(kWidth, 0.7) * axes_);
  }

  Metrics Train(int64_t steps) {
    RouteLog log;
    for (int64_t step = 1; step <= steps; ++step) {
      RouteDriver({step, 1, step == steps ? &log : nullptr}).Route(0, *router_, Batch(step));
    }
    Metrics metrics;
    log.Report(steps, metrics);
    return metrics;
  }

  // The cosine between basis row i and axis i, for each i.
  std::vector<float> Alignment() const {
    const Tensor cosines = Sum(Stored("basis") * axes_.Slice(0, {kExperts, kWidth}), 1);
    return Sqrt(cosines * cosines).ToFloats();
  }

  Tensor Stored(const std::string& name) const { return parameters_.Stored().at(name); }
  Router& router() const { return *router_; }

 private:
  double scale_;
  Tensor axes_ = Axes(kWidth, kWidth);
  Parameters parameters_{CpuDevice(), DType::kBF16};
  std::unique_ptr<Router> router_;
};

TEST(Star, TheBasisConvergesToThePlantedEigenvectorsInOrder) {
  PlantedInputs star({"model.moe.router.gha_rate=0.1"}, 1);
  EXPECT_LT(*star.Train(1).Scalar("router/0/captured_variance"), 0.5);
  EXPECT_GT(*star.Train(1500).Scalar("router/0/captured_variance"), 0.99);
  EXPECT_THAT(star.Alignment(), testing::Each(testing::Gt(0.995)));
}

TEST(Star, TheScaleFreeRuleConvergesAtAnyScale) {
  for (const double scale : {0.01, 100.0}) {
    PlantedInputs star({"model.moe.router={gha_rule: scale_free, gha_rate: 0.05}"}, scale);
    star.Train(500);
    EXPECT_THAT(star.Alignment(), testing::Each(testing::Gt(0.995))) << scale;
  }
}

// Each of these updates is far below bf16's resolution of a unit row.
TEST(Star, SmallUpdatesAddUpInABf16Model) {
  PlantedInputs star({"model.moe.router.gha_rate=5e-5"}, 1);
  PlantedInputs at_once({"model.moe.router.gha_rate=5e-2"}, 1);
  const std::vector<float> start = star.Stored("basis").ToFloats();
  const Tensor origin = Tensor::FromFloats(CpuDevice(), star.Stored("basis").shape(), start);
  const Tensor x = star.Batch(0);
  for (int64_t step = 1; step <= 1000; ++step)
    RouteDriver({step, 1, nullptr}).Route(0, star.router(), x);
  RouteDriver({1, 1, nullptr}).Route(0, at_once.router(), x);
  EXPECT_LT(RelativeError((star.Stored("basis") - origin).ToFloats(),
                          (at_once.Stored("basis") - origin).ToFloats()),
            0.05);
}

TEST(Star, TheRateDecaysWithTheStep) {
  PlantedInputs decaying({"model.moe.router={gha_rate: 0.3, gha_decay_steps: 20}"}, 1);
  PlantedInputs fixed({"model.moe.router.gha_rate=0.1"}, 1);
  for (const PlantedInputs* star : {&decaying, &fixed}) {
    RouteDriver({40, 1, nullptr}).Route(0, star->router(), star->Batch(0));
  }
  EXPECT_LT(RelativeError(decaying.Stored("basis").ToFloats(), fixed.Stored("basis").ToFloats()),
            1e-6);
}

TEST(Star, IsTheLinearRouterWhenAlphaIsLarge) {
  TinyModel star, linear({"model.moe.router.type=linear"});
  for (const char* name : {"layers.0.moe.router.alpha", "layers.1.moe.router.alpha"}) {
    star.Set(name, std::vector<float>(4, 100));
  }
  EXPECT_EQ(star.Train(1).result.loss, linear.Train(1).result.loss);
  const HostTensors gradients = star.Gradients();
  for (const auto& [name, gradient] : linear.Gradients())
    EXPECT_EQ(gradients.at(name), gradient) << name;
}

// The small width is solved whole, and the large one in a Krylov space.
TEST(FitSubspace, MatchesAPlantedSpectrum) {
  for (const int64_t width : {12, 200}) {
    const Tensor axes = Axes(width, width);
    const Tensor moment = OuterSum(axes, Geometric(width, 0.9) * axes);
    // Not orthogonal, and not unit, but with the span of axes 2 to 4.
    const Tensor basis = MatMul(RandomTensor("mix", {3, 3}), axes.Slice(2 * width, {3, width}));
    const SubspaceFit fit = FitSubspace(moment.ToFloats(), basis.ToFloats(), width);
    EXPECT_THAT(fit.eigenvalues, testing::Pointwise(testing::DoubleNear(1e-4), {1.0, 0.9, 0.81}));
    EXPECT_NEAR(fit.captured, 0.81, 1e-4) << width;
  }
}

TEST(FitSubspace, CopesWithNoVarianceAndWithMoreRowsThanWidth) {
  const std::vector<float> basis = RandomTensor("basis", {3, 2}).ToFloats();
  EXPECT_EQ(FitSubspace(std::vector<float>(4), basis, 2).captured, 0);
  const SubspaceFit fit = FitSubspace(std::vector<float>{2, 0, 0, 5}, basis, 2);
  EXPECT_THAT(fit.eigenvalues, testing::ElementsAre(5, 2, 0));
  EXPECT_NEAR(fit.captured, 1, 1e-12);
  EXPECT_EQ(CoefficientOfVariation({1, 3}), 0.5);
}

}  // namespace
}  // namespace starmoe
