#include "routing/geometry/contrasts.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

namespace starmoe::geometry {

Gains Gains::Of(const Residual& context, int32_t selected, int32_t rival) {
  const double residual = context.share();
  return {residual, residual - context.With(selected).share(),
          residual - context.With(rival).share()};
}

double Novelty(const Residual& context, const Residual& with_candidate) {
  return (context.share() - with_candidate.share()) / std::max(context.share(), 1e-12);
}

Factorial Factorial::Of(const Gains& actual, std::span<const Gains> controls, Scale scale) {
  const auto q = [&](const Gains& gains) {
    const double whole = scale == Scale::kRaw ? 1 : gains.residual;
    return std::pair(gains.selected / whole, gains.rival / whole);
  };
  const auto [s, r] = q(actual);
  double s_alt = 0, r_alt = 0;
  for (const Gains& control : controls) {
    s_alt += q(control).first / static_cast<double>(controls.size());
    r_alt += q(control).second / static_cast<double>(controls.size());
  }
  return {s - r, s_alt - r_alt, s - s_alt, r - r_alt};
}

Gains NearestControl(const Gains& actual, std::span<const Gains> controls) {
  return std::ranges::min(controls, {}, [&](const Gains& control) {
    return std::abs(control.residual - actual.residual);
  });
}

std::vector<Gains> WithinCaliper(const Gains& actual, std::span<const Gains> controls) {
  constexpr double kCaliper = 0.05;
  std::vector<Gains> within;
  std::ranges::copy_if(controls, std::back_inserter(within), [&](const Gains& control) {
    return std::abs(control.residual - actual.residual) <= kCaliper * actual.residual;
  });
  return within;
}

double NoveltyPercentile(const Residual& context, int32_t selected,
                         std::span<const int32_t> others) {
  const double own = context.With(selected).share();
  double below = 0;
  for (const int32_t other : others) {
    const double left = context.With(other).share();
    below += std::abs(left - own) < 1e-12 ? 0.5 : left > own ? 1 : 0;
  }
  return below / static_cast<double>(others.size());
}

RouteContrast RouteContrast::Of(const Residual& token, const Experts& route,
                                std::span<const Experts> controls) {
  const auto count = static_cast<double>(controls.size());
  RouteContrast contrast{};
  Residual actual = token;
  std::vector<Residual> alternatives(controls.size(), token);
  bool saturated = false;
  const auto advance = [&](Residual& residual, int32_t expert) {
    const Residual before = std::exchange(residual, residual.With(expert));
    saturated |= residual.share() < kSaturated;
    return Novelty(before, residual);
  };
  for (size_t j = 0; j < route.size(); ++j) {
    double difference = advance(actual, route[j]);
    for (size_t m = 0; m < controls.size(); ++m) {
      difference -= advance(alternatives[m], controls[m][j]) / count;
    }
    if (!saturated) contrast.naive.push_back(difference);
  }
  contrast.residual = actual.share();
  for (const Residual& residual : alternatives)
    contrast.control_residual += residual.share() / count;
  return contrast;
}

}  // namespace starmoe::geometry
