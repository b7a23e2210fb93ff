// Simulated studies, in which the truth is known.

#include "recipes/study/inference.h"

#include <gmock/gmock.h>

#include "engine/base/random.h"

namespace starmoe {
namespace {

constexpr int kSimulatedStudies = 2000;  // A share near 5% then has a standard error of 0.5%.

// Each run has its setting's mean, noise of deviation 1, and an offset that its seed gives all
// arms.
class SimulatedStudy {
 public:
  SimulatedStudy(int number, int seeds) : random_(number, "study"), offsets_(seeds) {
    for (double& offset : offsets_) offset = 3 * random_.Normal(draws_++);
  }

  BySeed Arm(const std::vector<double>& means, Better better = Better::kLower) {
    std::vector<std::vector<double>> candidates;
    for (const double mean : means) {
      for (double& value : candidates.emplace_back(offsets_))
        value += mean + random_.Normal(draws_++);
    }
    return Tune(candidates, better).held_out;
  }

 private:
  Random random_;
  uint64_t draws_ = 0;
  std::vector<double> offsets_;
};

double ShareOfStudies(int seeds, const std::function<bool(SimulatedStudy&)>& holds) {
  double count = 0;
  for (int number = 0; number < kSimulatedStudies; ++number) {
    SimulatedStudy study(number, seeds);
    count += holds(study) ? 1 : 0;
  }
  return count / kSimulatedStudies;
}

double Coverage(int seeds, const std::vector<double>& from, const std::vector<double>& to,
                Better better = Better::kLower) {
  const auto best = [&](const std::vector<double>& means) {
    return better == Better::kLower ? std::ranges::min(means) : std::ranges::max(means);
  };
  return ShareOfStudies(seeds, [&](SimulatedStudy& study) {
    const BySeed baseline = study.Arm(from, better);
    const auto [low, high] = Contrast(baseline, study.Arm(to, better)).IntervalAt();
    return low <= best(to) - best(from) && best(to) - best(from) <= high;
  });
}

TEST(Inference, PlainIntervalsCover95Percent) {
  for (const int seeds : {2, 3, 8}) EXPECT_NEAR(Coverage(seeds, {0}, {0.7}), 0.95, 0.015) << seeds;
}

// Where rates nearly tie, leaving a seed out alone would cover only about 85%.
TEST(Inference, IntervalsCoverTheDifferenceBetweenTheBestValues) {
  for (const int seeds : {3, 8}) {
    EXPECT_NEAR(Coverage(seeds, {9, 0, 9}, {1, 9, 9}), 0.95, 0.015);
    EXPECT_NEAR(Coverage(seeds, {9, 0, 9}, {0, 0, 0}), 0.955, 0.02);
    EXPECT_NEAR(Coverage(seeds, {0.7, 0, 0.7}, {9, 1, 9}), 0.955, 0.02);
    EXPECT_NEAR(Coverage(seeds, {-0.7, 0, -0.7}, {-9, 1, -9}, Better::kHigher), 0.955, 0.02);
    EXPECT_THAT(Coverage(seeds, {0.5, 0, 0.5}, {0.5, 0, 0.5}),
                testing::AllOf(testing::Gt(0.95), testing::Lt(0.99)));
  }
}

TEST(Inference, ASeedNeverChoosesItsOwnValue) {
  const Tuned tuned = Tune({{1, 1, 1}, {-10, 2, 2}}, Better::kLower);
  EXPECT_EQ(tuned.best, 1);
  EXPECT_THAT(tuned.held_out.values, testing::ElementsAre(1, 2, 2));
  EXPECT_EQ(Tune({{1, 1, 1}, {0, NAN, 0}}, Better::kLower).best, 0);
}

// Sets arms whose means are `effect` against one baseline. Returns the detectable effect.
double CompareNineArms(SimulatedStudy& study, double effect, std::vector<Contrast>& contrasts) {
  const BySeed baseline = study.Arm({0});
  std::vector<Contrast*> family(9);
  contrasts.resize(family.size());
  for (size_t i = 0; i < family.size(); ++i) {
    contrasts[i] = {baseline, study.Arm({effect})};
    family[i] = &contrasts[i];
  }
  return Correct(family);
}

TEST(Inference, ManyIdenticalArmsAreNotToldApart) {
  int uncorrected = 0;
  const double corrected = ShareOfStudies(8, [&](SimulatedStudy& study) {
    std::vector<Contrast> contrasts;
    CompareNineArms(study, 0, contrasts);
    uncorrected += std::ranges::min(contrasts, {}, &Contrast::p_value).p_value < 0.05 ? 1 : 0;
    return std::ranges::min(contrasts, {}, &Contrast::holm_p_value).holm_p_value < 0.05;
  });
  EXPECT_NEAR(corrected, 0.04, 0.02);
  EXPECT_GT(uncorrected, 0.2 * kSimulatedStudies);
}

TEST(Inference, TheDetectableEffectIsFoundFourTimesInFive) {
  std::vector<Contrast> contrasts;
  double squares = 0;
  for (int number = 0; number < 200; ++number) {
    SimulatedStudy study(number, 8);
    squares += std::pow(CompareNineArms(study, 0, contrasts), 2) / 200;
  }
  const double power = ShareOfStudies(8, [&](SimulatedStudy& study) {
    CompareNineArms(study, std::sqrt(squares), contrasts);
    return contrasts[0].simultaneous.low > 0;
  });
  EXPECT_NEAR(power, 0.8, 0.04);
}

}  // namespace
}  // namespace starmoe
