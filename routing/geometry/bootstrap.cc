#include "routing/geometry/bootstrap.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/random.h"
#include "routing/geometry/statistics.h"

namespace starmoe::geometry {

void Tally::Add(int64_t source, double value, double weight) {
  values_.resize(std::max<size_t>(values_.size(), source + 1));
  weights_.resize(values_.size());
  values_[source] += value;
  weights_[source] += weight;
}

double Tally::Ratio() const { return Ratio(std::vector<uint16_t>(values_.size(), 1)); }

int64_t Tally::Sources() const { return std::ssize(weights_) - std::ranges::count(weights_, 0.0); }

double Tally::Ratio(std::span<const uint16_t> times) const {
  const double weight = std::inner_product(weights_.begin(), weights_.end(), times.begin(), 0.0);
  if (weight == 0) return NAN;
  return std::inner_product(values_.begin(), values_.end(), times.begin(), 0.0) / weight;
}

Bootstrap::Bootstrap(int64_t sources, int64_t draws, uint64_t seed)
    : times_(draws, std::vector<uint16_t>(sources)) {
  const Random random(seed, "probes/bootstrap");
  for (int64_t i = 0; i < draws * sources; ++i) ++times_[i / sources][random.Bits(i) % sources];
}

std::vector<double> Bootstrap::Draws(const Tally& tally) const {
  std::vector<double> draws(times_.size());
  std::ranges::transform(times_, draws.begin(),
                         [&](const auto& times) { return tally.Ratio(times); });
  return draws;
}

Interval PercentileInterval(std::vector<double> draws) {
  std::erase_if(draws, [](double draw) { return std::isnan(draw); });
  if (draws.empty()) return {NAN, NAN};
  std::ranges::sort(draws);
  const auto quantile = [&](double share) {
    const double place = share * static_cast<double>(draws.size() - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(draws[below], draws[std::min(below + 1, draws.size() - 1)],
                     place - std::floor(place));
  };
  return {quantile(0.025), quantile(0.975)};
}

double PValue(double distance, const std::vector<double>& draws, int64_t sources) {
  if (distance == 0) return 1;
  // Resampling n sources understates a variance by (n - 1) / n.
  const auto n = static_cast<double>(sources);
  const double error = Summarize(draws).deviation * std::sqrt(n / (n - 1));
  return StudentTail(distance / error, sources - 1);
}

std::vector<double> HolmAdjusted(const std::vector<double>& p_values) {
  std::vector<size_t> order(p_values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return p_values[i]; });
  std::vector<double> adjusted(p_values.size());
  double so_far = 0;
  for (size_t left = order.size(); const size_t i : order) {
    so_far = std::max(so_far, static_cast<double>(left--) * p_values[i]);
    adjusted[i] = std::min(1.0, so_far);
  }
  return adjusted;
}

}  // namespace starmoe::geometry
