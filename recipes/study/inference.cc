#include "recipes/study/inference.h"

#include <algorithm>
#include <functional>
#include <map>

#include "routing/geometry/bootstrap.h"
#include "routing/geometry/statistics.h"

namespace starmoe {
namespace {

constexpr double kSignificance = 0.05, kPower = 0.8;

// With a single seed, there is no other to choose by.
size_t BestWithout(size_t seed, const std::vector<std::vector<double>>& candidates, Better better) {
  const auto merit = [&](std::vector<double> values) {
    if (seed < values.size() && values.size() > 1) values[seed] = NAN;
    const Summary summary = Summarize(values);
    const double mean = summary.count > 0 ? summary.mean : 0;
    return std::pair(summary.count, better == Better::kLower ? -mean : mean);
  };
  return std::ranges::max_element(candidates, {}, merit) - candidates.begin();
}

}  // namespace

BySeed MeanOf(const std::vector<BySeed>& terms) {
  const auto count = static_cast<double>(terms.size());
  BySeed mean{std::vector<double>(terms.front().values.size())};
  for (const BySeed& term : terms) {
    for (size_t seed = 0; seed < mean.values.size(); ++seed)
      mean.values[seed] += term.values[seed] / count;
    mean.optimism += term.optimism / count;
  }
  return mean;
}

Tuned Tune(const std::vector<std::vector<double>>& candidates, Better better) {
  const size_t seeds = candidates.front().size();
  Tuned tuned{BestWithout(seeds, candidates, better)};
  std::vector<double> gaps;
  for (size_t seed = 0; seed < seeds; ++seed) {
    const double value = candidates[BestWithout(seed, candidates, better)][seed];
    tuned.held_out.values.push_back(value);
    gaps.push_back(candidates[tuned.best][seed] - value);
  }
  const Summary gap = Summarize(gaps);
  tuned.held_out.optimism = gap.count > 0 ? gap.mean : 0;
  return tuned;
}

Contrast::Contrast(const BySeed& from, const BySeed& to) : differences(to.values.size()) {
  std::ranges::transform(to.values, from.values, differences.begin(), std::minus());
  const Summary summary = Summarize(differences);
  pairs = summary.count;
  mean = summary.mean;
  standard_error = summary.deviation / std::sqrt(static_cast<double>(pairs));
  range = {mean + std::min(0.0, to.optimism) - std::max(0.0, from.optimism),
           mean + std::max(0.0, to.optimism) - std::min(0.0, from.optimism)};
  if (pairs < 2) return;
  const double distance = std::max({0.0, range.low, -range.high});
  p_value = distance == 0 ? 1 : StudentTail(distance / standard_error, pairs - 1);
}

Contrast::Interval Contrast::IntervalAt(double tail) const {
  if (pairs < 2) return {};
  const double margin = StudentCritical(pairs - 1, tail) * standard_error;
  return {range.low - margin, range.high + margin};
}

double Correct(const std::vector<Contrast*>& family) {
  std::vector<Contrast*> tested = family;
  std::erase_if(tested, [](const Contrast* contrast) { return contrast->pairs < 2; });
  if (tested.empty()) return NAN;
  std::vector<double> p_values(tested.size());
  std::ranges::transform(tested, p_values.begin(), &Contrast::p_value);
  p_values = geometry::HolmAdjusted(p_values);

  const auto count = static_cast<double>(tested.size());
  std::map<int64_t, double> errors_by_pairs;
  double squares = 0;
  for (size_t i = 0; i < tested.size(); ++i) {
    Contrast& contrast = *tested[i];
    contrast.holm_p_value = p_values[i];
    contrast.simultaneous = contrast.IntervalAt(kSignificance / count);
    double& errors = errors_by_pairs[contrast.pairs];
    if (errors == 0)
      errors = StudentNoncentrality(contrast.pairs - 1, kSignificance / count, kPower);
    squares += std::pow(errors * contrast.standard_error, 2);
  }
  return std::sqrt(squares / count);
}

}  // namespace starmoe
