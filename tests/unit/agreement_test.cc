// The long decimals were computed with scikit-learn 1.9 and SciPy 1.17.

#include <gmock/gmock.h>

#include <cmath>

#include "data/labelled/metrics.h"

namespace starmoe {
namespace {

using Values = std::vector<double>;

void ExpectAgreement(MetricSet set, const Values& predictions, const Values& targets,
                     const Agreement& expected) {
  const Agreement found = MeasureAgreement(set, predictions, targets);
  ASSERT_EQ(found.metrics.size(), expected.metrics.size());
  for (size_t i = 0; i < found.metrics.size(); ++i) {
    EXPECT_EQ(found.metrics[i].first, expected.metrics[i].first);
    EXPECT_NEAR(found.metrics[i].second, expected.metrics[i].second, 1e-12);
  }
  EXPECT_NEAR(found.score, expected.score, 1e-12);
}

TEST(Agreement, OfTwoClasses) {
  const Values predictions = {1, 0, 1, 1, 0, 1, 0, 0, 1, 1, 1},
               targets = {1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 1};
  const double acc = 0.6363636363636364, f1 = 0.6666666666666666, matthews = 0.3105295017040594;
  ExpectAgreement(MetricSet::kAccuracy, predictions, targets, {{{"acc", acc}}, acc});
  ExpectAgreement(MetricSet::kAccuracyAndF1, predictions, targets,
                  {{{"acc", acc}, {"f1", f1}}, (acc + f1) / 2});
  ExpectAgreement(MetricSet::kMatthews, predictions, targets,
                  {{{"matthews", matthews}, {"acc", acc}}, matthews});
}

TEST(Agreement, MatthewsOfSeveralClassesWithOneOnlyPredicted) {
  const double matthews = 0.4085036851028334;
  ExpectAgreement(MetricSet::kMatthews, {0, 2, 1, 1, 2, 0, 0, 1, 2, 2, 3, 0},
                  {0, 1, 1, 2, 2, 0, 1, 1, 2, 0, 0, 0},
                  {{{"matthews", matthews}, {"acc", 0.5833333333333334}}, matthews});
}

TEST(Agreement, CorrelationsWithTiesOnBothSides) {
  const double pearson = 0.7921966136220845, spearman = 0.778481012658228;
  ExpectAgreement(MetricSet::kCorrelation, {.5, 2.5, 2.5, 4.8, 1, 2.5, -.2, 4.8},
                  {0, 3, 1.2, 5, 1.2, 3.8, 1.2, 3},
                  {{{"pearson", pearson}, {"spearman", spearman}}, (pearson + spearman) / 2});
}

TEST(Agreement, WhatIsUndefinedIsZero) {
  const Values ones(5, 1), targets = {0, 1, 1, 0, 1};
  ExpectAgreement(MetricSet::kMatthews, ones, targets, {{{"matthews", 0}, {"acc", .6}}, 0});
  ExpectAgreement(MetricSet::kAccuracyAndF1, ones, targets, {{{"acc", .6}, {"f1", .75}}, .675});
  ExpectAgreement(MetricSet::kAccuracyAndF1, {0, 0}, {0, 0}, {{{"acc", 1}, {"f1", 0}}, .5});
  const Agreement none = {{{"pearson", 0}, {"spearman", 0}}, 0};
  ExpectAgreement(MetricSet::kCorrelation, Values(3, .1), Values(3, .1), none);
  ExpectAgreement(MetricSet::kCorrelation, Values(3, .1), {1, 2, 4}, none);
  ExpectAgreement(MetricSet::kCorrelation, {1, NAN, 3}, {1, 2, 4}, none);
}

}  // namespace
}  // namespace starmoe
