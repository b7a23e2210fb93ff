#pragma once

#include <cstdint>
#include <vector>

namespace starmoe {

// Statistics of the values that are not NaN. One that too few values leave undefined is NaN.
struct Summary {
  int64_t count;
  double mean;
  double deviation;  // The sample standard deviation.
  double low, high;  // The mean's 95% interval, by Student's t.
};

Summary Summarize(const std::vector<double>& values);

// The standard deviation over the mean; 0 if the mean is 0.
double CoefficientOfVariation(const std::vector<double>& values);

// The probability that Student's distribution exceeds t, either way; at least 1e-12.
double StudentTail(double t, int64_t degrees_of_freedom);

// The t that Student's distribution exceeds, either way, with a probability of `tail`.
double StudentCritical(int64_t degrees_of_freedom, double tail = 0.05);

// The true mean, in standard errors, at which a t-test at the level `tail` has this power.
double StudentNoncentrality(int64_t degrees_of_freedom, double tail, double power);

}  // namespace starmoe
