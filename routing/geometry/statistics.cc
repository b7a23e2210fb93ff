#include "routing/geometry/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace starmoe {
namespace {

// P(|t| < sqrt(degrees) tan(angle)), a finite series for whole degrees of freedom.
double CentralProbability(double angle, int64_t degrees) {
  const bool odd = degrees % 2 == 1;
  const double cosine = std::cos(angle);
  double sum = 0, term = odd ? cosine : 1;
  for (int64_t power = odd ? 1 : 0; power <= degrees - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  return odd ? (angle + std::sin(angle) * sum) * 2 / std::numbers::pi : std::sin(angle) * sum;
}

}  // namespace

double StudentTail(double t, int64_t degrees_of_freedom) {
  constexpr double kResolution = 1e-12;  // The rounding error of 1 minus the series.
  const double angle = std::atan(std::abs(t) / std::sqrt(static_cast<double>(degrees_of_freedom)));
  return std::max(kResolution, 1 - CentralProbability(angle, degrees_of_freedom));
}

double StudentCritical(int64_t degrees_of_freedom, double tail) {
  double low = 0, high = std::numbers::pi / 2;
  for (int i = 0; i < 60; ++i) {
    const double middle = (low + high) / 2;
    (CentralProbability(middle, degrees_of_freedom) < 1 - tail ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(degrees_of_freedom)) * std::tan(low);
}

// The power is the mean of Phi(shift - critical * s) over the estimated deviation s.
double StudentNoncentrality(int64_t degrees_of_freedom, double tail, double power) {
  constexpr int kPoints = 1000;
  constexpr double kLargestDeviation = 5;
  const double critical = StudentCritical(degrees_of_freedom, tail),
               degrees = static_cast<double>(degrees_of_freedom);
  const auto power_at = [&](double shift) {
    double found = 0, all = 0;
    for (int i = 0; i < kPoints; ++i) {
      const double s = (i + 0.5) * kLargestDeviation / kPoints;
      const double density = std::exp((degrees - 1) * std::log(s) - degrees * (s * s - 1) / 2);
      found += density * std::erfc((critical * s - shift) / std::numbers::sqrt2) / 2;
      all += density;
    }
    return found / all;
  };
  double low = 0, high = kLargestDeviation * critical;
  for (int i = 0; i < 30; ++i) {
    const double middle = (low + high) / 2;
    (power_at(middle) < power ? low : high) = middle;
  }
  return low;
}

Summary Summarize(const std::vector<double>& values) {
  std::vector<double> known = values;
  std::erase_if(known, [](double value) { return std::isnan(value); });
  Summary summary{std::ssize(known), NAN, NAN, NAN, NAN};
  const auto count = static_cast<double>(summary.count);
  if (summary.count > 0) summary.mean = std::accumulate(known.begin(), known.end(), 0.0) / count;
  if (summary.count < 2) return summary;
  double squares = 0;
  for (const double value : known) squares += (value - summary.mean) * (value - summary.mean);
  summary.deviation = std::sqrt(squares / (count - 1));
  const double margin = StudentCritical(summary.count - 1) * summary.deviation / std::sqrt(count);
  summary.low = summary.mean - margin;
  summary.high = summary.mean + margin;
  return summary;
}

double CoefficientOfVariation(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return mean != 0 ? std::sqrt(squares / count) / mean : 0;
}

}  // namespace starmoe
