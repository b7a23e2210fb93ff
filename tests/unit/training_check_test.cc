// The self-test's comparison of trainings, with faults planted in its input.

#include "recipes/selftest/training_check.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace starmoe {
namespace {

TEST(TrainingCheck, RightFiguresDoNotExcuseOneThatIsWrongOrNan) {
  const std::vector<double> expected = {4.3, 0.02, 1.5, 4.1, 0.02, 1.4};
  EXPECT_TRUE(CompareTrajectories(expected, expected, Precision::kFp32).passed);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const double factor : {1.001, std::nan("")}) {
      std::vector<double> actual = expected;
      actual[i] *= factor;
      EXPECT_FALSE(CompareTrajectories(actual, expected, Precision::kFp32).passed)
          << i << " " << factor;
    }
  }
}

}  // namespace
}  // namespace starmoe
