#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace starmoe::geometry {

// A ratio of two sums, kept apart for each source. For a mean the second is a count.
class Tally {
 public:
  void Add(int64_t source, double value, double weight = 1);

  double Ratio() const;
  int64_t Sources() const;  // Counts the sources that have any weight.

  // The ratio with source i counted times[i] times. NaN if that leaves no weight.
  double Ratio(std::span<const uint16_t> times) const;

 private:
  std::vector<double> values_, weights_;
};

// Resamples of whole sources, since the tokens of one are not independent. Every statistic gets the
// same ones, so their differences and means are paired.
class Bootstrap {
 public:
  Bootstrap(int64_t sources, int64_t draws, uint64_t seed);

  std::vector<double> Draws(const Tally& tally) const;

 private:
  std::vector<std::vector<uint16_t>> times_;  // [draw][source]
};

// PercentileInterval and PValue leave out draws that are NaN.

struct Interval {
  double low, high;
};

// The middle 95%, interpolating between draws.
Interval PercentileInterval(std::vector<double> draws);

// The two-sided p-value of an estimate `distance` from its null value, by Student's t with the
// draws' spread as the standard error. Counting draws could give no less than 2 / draws, which is
// too coarse once Holm's method has multiplied it by some dozens of entries.
double PValue(double distance, const std::vector<double>& draws, int64_t sources);

// The p-values after Holm's step-down adjustment, in their original order.
std::vector<double> HolmAdjusted(const std::vector<double>& p_values);

}  // namespace starmoe::geometry
