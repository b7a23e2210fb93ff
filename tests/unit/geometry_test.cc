// Planted cases whose answers have closed forms. Axes count from 0.

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <set>

#include "routing/geometry/contrasts.h"
#include "routing/geometry/controls.h"
#include "routing/geometry/findings.h"
#include "routing/geometry/probe_config.h"
#include "routing/geometry/sampling.h"
#include "routing/geometry/separation.h"
#include "routing/geometry/statistics.h"

namespace starmoe::geometry {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

Matrix Axes(int64_t width, const std::vector<int>& axes) {
  Matrix basis = Matrix::Zero(width, std::ssize(axes));
  for (int i = 0; i < std::ssize(axes); ++i) basis(axes[i], i) = 1;
  return basis;
}

Matrix Noise(int64_t rows, int64_t cols, uint64_t seed) {
  const Random random(seed, "noise");
  Matrix noise(rows, cols);
  for (int64_t i = 0; i < noise.size(); ++i) noise(i) = random.Normal(i);
  return noise;
}

Matrix RandomBasis(int64_t width, int64_t rank, uint64_t seed) {
  return SpanBySvd(Noise(width, rank, seed));
}

TEST(SubspaceDistance, IsTheSineOfEqualPrincipalAngles) {
  for (const double angle : {0.0, 0.3, 1.2, M_PI / 2}) {
    const Matrix u = Axes(7, {0, 1, 2});
    const Matrix v = std::cos(angle) * u + std::sin(angle) * Axes(7, {3, 4, 5});
    EXPECT_NEAR(SubspaceDistance(u, v), std::sin(angle), 1e-12);
  }
}

TEST(SubspaceDistance, SharedAxesGiveTheDistanceAndTheOverlap) {
  const std::vector<Matrix> bases = {Axes(12, {0, 1, 2, 3, 4}), Axes(12, {0, 1, 5, 6, 7}),
                                     Axes(12, {0, 1, 8, 9, 10})};
  EXPECT_NEAR(SubspaceDistance(bases[0], bases[2]), std::sqrt(1 - 2.0 / 5), 1e-12);
  const Vector core = SharedCore(bases, {0.5, 0.3, 0.2});
  EXPECT_NEAR(core.head(2).sum(), 2.0 / 5, 1e-12);
  EXPECT_NEAR(core.head(5).sum(), (2 + 3 * 0.5) / 5, 1e-12);
  EXPECT_NEAR(core.sum(), 1, 1e-12);
}

// Within four standard errors of the mean.
void ExpectMean(const std::vector<double>& values, double expected) {
  const Summary summary = Summarize(values);
  const double error = summary.deviation / std::sqrt(static_cast<double>(summary.count));
  EXPECT_LT(error, 0.006);
  EXPECT_NEAR(summary.mean, expected, 4 * error);
}

TEST(RandomBases, HaveTheirExpectedDistancesAndGains) {
  constexpr double kWidth = 24, kRank = 3;
  std::vector<double> distances, first_gains, third_gains, interactions;
  for (uint64_t trial = 0; trial < 1500; ++trial) {
    std::vector<Matrix> all(6);
    for (uint64_t e = 0; e < 6; ++e) all[e] = RandomBasis(kWidth, kRank, 7 * trial + e);
    distances.push_back(std::pow(SubspaceDistance(all[0], all[1]), 2));
    const ExpertBases bases(all);
    const Matrix coordinates = bases.Coordinates(Noise(kWidth, 1, 7 * trial + 6))[0];
    Spans spans(bases);
    const Residual token(spans, coordinates), two = token.With(Experts{0, 1});
    first_gains.push_back(Novelty(token, token.With(0)));
    third_gains.push_back(Novelty(two, two.With(2)));
    const std::array control = {Gains::Of(token.With(Experts{4, 5}), 2, 3)};
    interactions.push_back(Factorial::Of(Gains::Of(two, 2, 3), control).d());
  }
  ExpectMean(distances, 1 - kRank / kWidth);
  ExpectMean(first_gains, kRank / kWidth);
  ExpectMean(third_gains, kRank / (kWidth - 2 * kRank));
  ExpectMean(interactions, 0);
}

Clouds CloudsOf(const std::vector<Matrix>& points) {
  Clouds clouds{.make = [=](int32_t e) {
    const int64_t count = points[e].cols();
    return Cloud{points[e].cast<float>(), Vector::Constant(count, 1 / static_cast<double>(count))};
  }};
  for (int32_t e = 0; e < std::ssize(points); ++e) {
    clouds.experts.push_back(e);
    clouds.load.push_back(1);
  }
  return clouds;
}

// Two short segments at plus and minus 100 u, tilted opposite ways towards the third axis.
Matrix Segments(const Vector& u, double tilt) {
  Matrix points(3, 18);
  for (int i = 0; i < 18; ++i) {
    const double side = i < 9 ? 1 : -1;
    const Vector along = std::cos(tilt) * u + side * std::sin(tilt) * Vector::Unit(3, 2);
    points.col(i) = 100 * side * u + (i % 9 - 4) * along;
  }
  return points;
}

TEST(Essi, IsTheRatioOfThePlantedSines) {
  for (const auto& [between, within] : {std::pair(0.9, 0.2), {0.1, 0.5}}) {
    const Vector u =
        std::cos(between) * Vector::Unit(3, 0) + std::sin(between) * Vector::Unit(3, 1);
    const auto found =
        MeasureSeparation(CloudsOf({Segments(Vector::Unit(3, 0), within), Segments(u, within)}),
                          {.rank = 1, .anchors = 8, .neighbours = 4});
    EXPECT_NEAR(found.value_or(Separation{}).linear.index(), std::sin(between) / std::sin(within),
                1e-4);
  }
}

TEST(Essi, OnlyTheAffineOneSeesAnOffset) {
  const Matrix here = Segments(Vector::Unit(3, 0), 0.2),
               there = here.colwise() + 50 * Vector::Unit(3, 1);
  const Separation found =
      MeasureSeparation(CloudsOf({here, there}), {1, 8, 4}).value_or(Separation{});
  const double variance = 100 * 100 + 60.0 / 9 + 25 * 25;
  EXPECT_NEAR(found.linear.between, 0, 1e-6);
  EXPECT_NEAR(found.affine.between, 50 / std::sqrt(variance), 1e-6);
}

TEST(Essi, IsAboutOneForPureNoise) {
  const auto found = MeasureSeparation(
      CloudsOf({Noise(48, 400, 1), Noise(48, 400, 2), Noise(48, 400, 3)}), {3, 32, 6});
  EXPECT_NEAR(found.value_or(Separation{}).linear.index(), 1, 0.05);
}

TEST(Essi, RefusesCloudsThatLackTheRank) {
  const Matrix line = Noise(6, 1, 1) * Matrix::Constant(1, 30, 2);
  EXPECT_FALSE(MeasureSeparation(CloudsOf({Noise(6, 30, 2), line}), {2, 4, 5}));
}

// One token, whose squared coordinates are the same in each case.
struct Planted {
  explicit Planted(const std::vector<std::vector<int>>& axes)
      : bases([&] {
          std::vector<Matrix> all;
          all.reserve(axes.size());
          for (const auto& own : axes) all.push_back(Axes(6, own));
          return all;
        }()) {}

  // The experts are S, W, s and r.
  Factorial Of(Factorial::Scale scale) const {
    return Factorial::Of(Gains::Of(token.With(0), 2, 3), std::array{Gains::Of(token.With(1), 2, 3)},
                         scale);
  }

  ExpertBases bases;
  Matrix coordinates = bases.Coordinates(3 * Vector{{.4, .3, .1, .05, .15, 0}}.cwiseSqrt())[0];
  Spans spans{bases};
  Residual token{spans, coordinates};
};

TEST(Factorial, OrthogonalExpertsInteractOnlyThroughTheDenominator) {
  const Planted planted({{0}, {3}, {1}, {2}});
  EXPECT_NEAR(planted.Of(Factorial::Scale::kOfResidual).a_actual, 1.0 / 3, 1e-12);
  EXPECT_NEAR(planted.Of(Factorial::Scale::kOfResidual).d(), 7.0 / 57, 1e-12);
  EXPECT_NEAR(planted.Of(Factorial::Scale::kRaw).d(), 0, 1e-12);
}

TEST(Factorial, OverlappingExpertsGiveThePlantedContrasts) {
  const Planted planted({{0, 1}, {3, 5}, {0, 2}, {1, 3}, {0, 4}});
  const Factorial f = planted.Of(Factorial::Scale::kOfResidual);
  EXPECT_NEAR(f.a_actual, 1.0 / 6, 1e-12);
  EXPECT_NEAR(f.t_s, -11.0 / 57, 1e-12);
  EXPECT_NEAR(f.t_r, -17.0 / 114, 1e-12);
  EXPECT_NEAR(f.d(), -5.0 / 114, 1e-12);

  const RouteContrast contrast =
      RouteContrast::Of(planted.token, {0, 2}, std::array{Experts{1, 4}});
  EXPECT_THAT(contrast.naive, ElementsAre(DoubleNear(0.65, 1e-12), DoubleNear(-14.0 / 57, 1e-12)));
  EXPECT_NEAR(contrast.control_residual / contrast.residual, 2, 1e-12);
  // After S, s removes 0.1; the others 0.05, 0.05 and 0.15.
  EXPECT_NEAR(NoveltyPercentile(planted.token.With(0), 2, Experts{1, 3, 4}), 2.0 / 3, 1e-12);
}

TEST(Residual, AgreesWithTheSvdAlsoWhereSpansOverlapOrFillTheWidth) {
  std::vector<Matrix> all = {RandomBasis(10, 3, 0), RandomBasis(10, 3, 1), RandomBasis(10, 3, 2),
                             RandomBasis(10, 3, 3)};
  all.push_back(all[0]);
  all.push_back(SpanBySvd(all[0] + all[1]));
  const ExpertBases bases(all);
  const Vector input = Noise(10, 1, 9);
  const Matrix coordinates = bases.Coordinates(input)[0];
  Spans spans(bases);
  for (uint64_t trial = 0; trial < 40; ++trial) {
    const Experts order = RandomOrder(6, Random(trial, "order"));
    for (size_t count = 1; count <= 6; ++count) {
      const auto prefix = std::span(order).first(count);
      EXPECT_NEAR(Residual(spans, coordinates).With(prefix).share(),
                  bases.ShareOutside(input, prefix), 1e-9);
    }
    if (trial % 7 == 0) spans.ForgetIfAbove(0);
  }
  EXPECT_LT(Residual(spans, coordinates).With(Experts{0, 1, 2, 3}).share(), kSaturated);
}

TEST(Controls, AreNearInLoadAndKeepClearOfWhatTheyMust) {
  std::vector<double> load;
  Experts all;
  for (int32_t e = 0; e < 12; ++e) {
    load.push_back(std::pow(2, e * e / 20.0));
    all.push_back(e);
  }
  const Controls controls(all, load, Random(0, "controls"));
  std::set<int32_t> seen;
  for (uint64_t draw = 0; draw < 100; ++draw) {
    seen.insert(controls.Draw(Experts{0}, Experts{0, 2}, {}, draw).value_or(Experts{-1})[0]);
    const Experts relaxed =
        controls.Draw(Experts{0, 1}, all, std::span(all).subspan(3), draw).value_or(Experts());
    EXPECT_THAT(relaxed, testing::UnorderedElementsAre(2, testing::AnyOf(0, 1)));
  }
  EXPECT_THAT(seen, ElementsAre(1, 3, 4, 5, 6));
  EXPECT_FALSE(controls.Draw(Experts{0, 1}, all, std::span(all).subspan(2), 0));
}

Json Estimated(int copies) {
  const Random random(0, "values");
  Tally tally, opposite;
  for (int i = 0; i < 300 * copies; ++i) {
    const int token = i % 300, source = token % 30;
    const double value = random.Normal(source) + random.Normal(100 + token);
    tally.Add(source, value);
    opposite.Add(source, 1 - value);
  }
  Findings findings(30, 1000, 0);
  findings.Estimate({0}, "x", tally, 0);
  findings.Estimate({1}, "x", opposite, 0);
  return std::move(findings).Finish();
}

TEST(Bootstrap, DuplicatingEachSourcesTokensChangesNothing) {
  const Json once = Estimated(1)["layers"][0], thrice = Estimated(3)["layers"][0];
  for (const int end : {0, 1})
    EXPECT_NEAR(once["x_interval"][end], thrice["x_interval"][end], 1e-12);
  // The sources' spread of about 1 decides it, not the tokens' count.
  EXPECT_NEAR(once["x_interval"][1].get<double>() - once["x_interval"][0].get<double>(),
              2 * 1.96 / std::sqrt(30), 0.2);
}

TEST(Bootstrap, EntriesShareTheirDraws) {
  const std::vector<double> interval = Estimated(1)["macro"]["x_interval"];
  EXPECT_THAT(interval, testing::Each(DoubleNear(0.5, 1e-12)));
}

TEST(Holm, StepsDownAndNeverFalls) {
  EXPECT_THAT(HolmAdjusted({0.04, 0.01, 0.03, 0.9, 0.6}),
              testing::Pointwise(DoubleNear(1e-12), std::vector{0.12, 0.05, 0.12, 1.0, 1.0}));
}

TEST(ProbeConfig, ScalesWithTheModel) {
  const ProbeConfig paper = ProbeConfig().Settled({{1, 2, 3, 4, 5, 6, 7, 8}, 2048, 64, 8, 1024});
  EXPECT_THAT((std::array{paper.basis_rank, paper.support, paper.neighbours}),
              ElementsAre(128, 2048, 256));
  EXPECT_THAT(paper.layers, ElementsAre(3, 5, 7));
  EXPECT_EQ(ProbeConfig().Settled({{0}, 256, 64, 16, 128}).basis_rank, 8);
  EXPECT_EQ(ProbeConfig().Settled({{0}, 8, 4, 2, 128}).basis_rank, 1);
}

}  // namespace
}  // namespace starmoe::geometry
