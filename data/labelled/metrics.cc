#include "data/labelled/metrics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using Values = std::span<const double>;

double RatioOrZero(double numerator, double denominator) {
  return denominator > 0 ? numerator / denominator : 0;
}

double CountEqual(Values left, Values right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0., std::plus(),
                            std::equal_to());
}

double F1(Values predictions, Values targets) {
  double hits = 0;
  for (size_t i = 0; i < targets.size(); ++i) hits += predictions[i] == 1 && targets[i] == 1;
  return RatioOrZero(2 * hits, std::ranges::count(predictions, 1) + std::ranges::count(targets, 1));
}

// The correlation of predictions and targets as one-hot vectors, for any number of classes.
double Matthews(Values predictions, Values targets) {
  std::map<double, std::pair<double, double>> counts;  // By class: predicted, and true.
  for (const double label : predictions) ++counts[label].first;
  for (const double label : targets) ++counts[label].second;
  const auto n = static_cast<double>(targets.size());
  double both = n * CountEqual(predictions, targets), left = n * n, right = n * n;
  for (const auto& [label, count] : counts) {
    both -= count.first * count.second;
    left -= count.first * count.first;
    right -= count.second * count.second;
  }
  return RatioOrZero(both, std::sqrt(left * right));
}

// Compares the values themselves, since rounding leaves a constant with a small variance.
bool IsFiniteAndVaries(Values values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); }) &&
         std::ranges::adjacent_find(values, std::not_equal_to()) != values.end();
}

double Mean(Values values) {
  return std::accumulate(values.begin(), values.end(), 0.) / static_cast<double>(values.size());
}

double Pearson(Values x, Values y) {
  const double x_mean = Mean(x), y_mean = Mean(y);
  double xy = 0, xx = 0, yy = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    xy += (x[i] - x_mean) * (y[i] - y_mean);
    xx += (x[i] - x_mean) * (x[i] - x_mean);
    yy += (y[i] - y_mean) * (y[i] - y_mean);
  }
  return std::clamp(RatioOrZero(xy, std::sqrt(xx * yy)), -1., 1.);
}

// Ties share the mean of their ranks.
std::vector<double> Ranks(Values values) {
  std::vector<double> sorted(values.begin(), values.end()), ranks;
  std::ranges::sort(sorted);
  for (const double value : values) {
    const auto [first, end] = std::ranges::equal_range(sorted, value);
    ranks.push_back(static_cast<double>((first - sorted.begin()) + (end - sorted.begin()) + 1) / 2);
  }
  return ranks;
}

}  // namespace

Agreement MeasureAgreement(MetricSet set, Values predictions, Values targets) {
  STARMOE_CHECK(predictions.size() == targets.size(), "{} predictions for {} targets",
                predictions.size(), targets.size());
  if (set == MetricSet::kCorrelation) {
    const bool is_defined = IsFiniteAndVaries(predictions) && IsFiniteAndVaries(targets);
    const double pearson = is_defined ? Pearson(predictions, targets) : 0,
                 spearman = is_defined ? Pearson(Ranks(predictions), Ranks(targets)) : 0;
    return {{{"pearson", pearson}, {"spearman", spearman}}, (pearson + spearman) / 2};
  }
  const double accuracy = RatioOrZero(CountEqual(predictions, targets), targets.size());
  if (set == MetricSet::kMatthews) {
    const double matthews = Matthews(predictions, targets);
    return {{{"matthews", matthews}, {"acc", accuracy}}, matthews};
  }
  if (set == MetricSet::kAccuracyAndF1) {
    const double f1 = F1(predictions, targets);
    return {{{"acc", accuracy}, {"f1", f1}}, (accuracy + f1) / 2};
  }
  return {{{"acc", accuracy}}, accuracy};
}

}  // namespace starmoe
