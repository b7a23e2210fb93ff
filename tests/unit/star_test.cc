#include <gmock/gmock.h>

#include <cmath>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/geometry/spectrum.h"
#include "routing/geometry/statistics.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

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
class PlantedInputs : public LoneRouter {
 public:
  static constexpr int64_t kWidth = 24, kExperts = 4;

  explicit PlantedInputs(const std::string& keys, double scale = 1)
      : LoneRouter({"model.width=24", fmt::format("model.moe.router={{{}}}", keys)}),
        scale_(scale) {}

  Tensor Batch(int64_t step) const {
    return MatMul(RandomTensor(std::to_string(step), {256, kWidth}),
                  scale_ * Geometric(kWidth, 0.7) * axes_);
  }

  Metrics Train(int64_t steps) {
    for (;; --steps) {
      reported = steps == 1;
      Route(Batch(step));
      if (Metrics metrics = FinishStep(); reported) return metrics;
    }
  }

  std::vector<float> Basis() const { return Stored("basis").ToFloats(); }

  // The cosine between basis row i and axis i, for each i.
  std::vector<float> Alignment() const {
    const Tensor cosines = Sum(Stored("basis") * axes_.Slice(0, {kExperts, kWidth}), 1);
    return Sqrt(cosines * cosines).ToFloats();
  }

 private:
  double scale_;
  Tensor axes_ = Axes(kWidth, kWidth);
};

TEST(Star, TheBasisConvergesToThePlantedEigenvectorsInOrder) {
  for (const std::string update : {"before_route", "per_step"}) {
    PlantedInputs star("gha_rate: 0.1, update: " + update);
    EXPECT_LT(*star.Train(1).Scalar("router/0/captured_variance"), 0.5);
    EXPECT_GT(*star.Train(1500).Scalar("router/0/captured_variance"), 0.99);
    EXPECT_THAT(star.Alignment(), testing::Each(testing::Gt(0.995))) << update;
  }
}

TEST(Star, TheScaleFreeRuleConvergesAtAnyScale) {
  for (const double scale : {0.01, 100.0}) {
    PlantedInputs star("gha_rule: scale_free, gha_rate: 0.05", scale);
    star.Train(500);
    EXPECT_THAT(star.Alignment(), testing::Each(testing::Gt(0.995))) << scale;
  }
}

// Each of these updates is far below bf16's resolution of a unit row.
TEST(Star, SmallUpdatesAddUpInABf16Model) {
  PlantedInputs star("gha_rate: 5e-5"), at_once("gha_rate: 5e-2");
  const Tensor origin = Matrix(PlantedInputs::kWidth, star.Basis()), x = star.Batch(0);
  star.reported = false;
  for (int i = 0; i < 1000; ++i) star.Route(x);
  at_once.Route(x);
  EXPECT_LT(RelativeError((star.Stored("basis") - origin).ToFloats(),
                          (at_once.Stored("basis") - origin).ToFloats()),
            0.05);
}

TEST(Star, TheRateDecaysWithTheStep) {
  PlantedInputs decaying("gha_rate: 0.3, gha_decay_steps: 20"), fixed("gha_rate: 0.1");
  decaying.step = fixed.step = 40;
  decaying.Train(1);
  fixed.Train(1);
  EXPECT_LT(RelativeError(decaying.Basis(), fixed.Basis()), 1e-6);
}

TEST(Star, UpdatingOnceAStepTakesItsMicroBatchesAsOne) {
  for (const std::string iterations : {"1", "3"}) {
    const std::string keys = "gha_rate: 0.1, gha_iterations: " + iterations;
    PlantedInputs whole(keys), parts(keys + ", update: per_step");
    const Tensor x = whole.Batch(0);
    const std::vector<float> start = parts.Basis();
    whole.Route(x);
    parts.Route(x.Slice(0, {56, x.cols()}));
    parts.Route(x.Slice(56 * x.cols(), {200, x.cols()}));
    EXPECT_EQ(parts.Basis(), start);
    parts.FinishStep();
    EXPECT_LT(RelativeError(parts.Basis(), whole.Basis()), 1e-6) << iterations;
  }
}

TEST(Star, FrozenPartsStayAndTheIdentityLeavesTheBasisAsTheGate) {
  TinyModel tiny({"model.moe.router={mix: fixed, update: never}"});
  const HostTensors start = tiny.Stored();
  tiny.Train(3);
  for (const std::string part : {"mix", "basis", "alpha"}) {
    const std::string name = "layers.0.moe.router." + part;
    EXPECT_EQ(tiny.Stored().at(name) == start.at(name), part != "alpha") << name;
  }
  const PlantedInputs bare("mix: identity, interpolate: false");
  EXPECT_EQ(bare.parameters.trained_count(), 0);
  EXPECT_EQ(bare.Evaluate(bare.Batch(0)).scores.ToFloats(),
            Linear(bare.Batch(0), bare.Stored("basis")).ToFloats());
}

TEST(Star, IsTheLinearRouterWhenAlphaIsLarge) {
  TinyModel star, linear({"model.moe.router.type=linear"});
  for (const char* name : {"layers.0.moe.router.alpha", "layers.1.moe.router.alpha"}) {
    star.Set(name, std::vector<float>(4, 100));
  }
  EXPECT_EQ(star.Train(1).loss, linear.Train(1).loss);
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
