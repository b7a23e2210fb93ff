#pragma once

// What a study's seeds say about its differences. docs/studies.md gives the methods.

#include <cmath>
#include <vector>

#include "recipes/study/direction.h"

namespace starmoe {

// A metric's value for each seed; NaN where a run has diverged.
struct BySeed {
  std::vector<double> values;

  // Where a setting was chosen for each seed by the other seeds, the mean is a little worse than
  // the best setting's, and the best mean on all seeds a little better. This is the second less the
  // first.
  double optimism = 0;
};

BySeed MeanOf(const std::vector<BySeed>& terms);

struct Tuned {
  size_t best;      // The candidate with the best mean over all seeds.
  BySeed held_out;  // Each seed's value is that of the candidate that is best on the other seeds.
};

// `candidates` is [candidate][seed]. One that diverges with more seeds is never the better.
Tuned Tune(const std::vector<std::vector<double>>& candidates, Better better);

// A difference that is paired by seed. What too few seeds leave undefined is NaN.
struct Contrast {
  struct Interval {
    double low = NAN, high = NAN;
  };

  Contrast() = default;
  Contrast(const BySeed& from, const BySeed& to);

  // Student's interval that misses with the probability `tail`, widened by both sides' optimism.
  Interval IntervalAt(double tail = 0.05) const;

  std::vector<double> differences;
  int64_t pairs = 0;
  double mean = NAN, standard_error = NAN;
  Interval range;  // The mean, with and without either side's optimism.
  double p_value = NAN;

  // Correct sets these.
  double holm_p_value = NAN;
  Interval simultaneous;
};

// Corrects a family of contrasts for their number: Holm's p-values and Bonferroni's intervals.
// Returns the smallest true difference that one of them would find significant four times in five.
double Correct(const std::vector<Contrast*>& family);

}  // namespace starmoe
