#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

namespace starmoe {

enum class MetricSet { kAccuracy, kAccuracyAndF1, kMatthews, kCorrelation };

struct Agreement {
  // The names are "acc"; "acc" and "f1"; "matthews" and "acc"; or "pearson" and "spearman".
  std::vector<std::pair<std::string, double>> metrics;
  double score;  // What GLUE ranks by: Matthews' correlation, or else the mean of the metrics.
};

// Scores class indices, of which 1 is F1's positive, or values for kCorrelation. A metric that is
// undefined, as for constant predictions, is 0.
Agreement MeasureAgreement(MetricSet set, std::span<const double> predictions,
                           std::span<const double> targets);

}  // namespace starmoe
