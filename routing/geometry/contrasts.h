#pragma once

// What one token says about its route. S is the route's first j - 1 experts, s its j-th, r the
// best-scoring expert outside it, and W a control for S.

#include <span>

#include "routing/geometry/spans.h"

namespace starmoe::geometry {

// If less than this share of a token lies outside a span, shares of that remainder mean nothing.
inline constexpr double kSaturated = 1e-6;

// What two candidates remove of the residual of one context.
struct Gains {
  double residual;
  double selected, rival;  // Shares of the whole token.

  static Gains Of(const Residual& context, int32_t selected, int32_t rival);
};

// q: the share of the context's residual that a candidate removes.
double Novelty(const Residual& context, const Residual& with_candidate);

struct Factorial {
  enum class Scale { kOfResidual, kRaw };

  double a_actual;  // q(s|S) - q(r|S)
  double a_alt;     // q(s|W) - q(r|W)
  double t_s;       // q(s|S) - q(s|W)
  double t_r;       // q(r|S) - q(r|W)

  double d() const { return a_actual - a_alt; }

  // Averages over the controls, of which there must be one or more.
  static Factorial Of(const Gains& actual, std::span<const Gains> controls,
                      Scale scale = Scale::kOfResidual);
};

// The control whose residual is closest to the actual one, and those within 5% of it.
Gains NearestControl(const Gains& actual, std::span<const Gains> controls);
std::vector<Gains> WithinCaliper(const Gains& actual, std::span<const Gains> controls);

// The share of the other candidates whose q is below the selected one's; a tie counts half.
double NoveltyPercentile(const Residual& context, int32_t selected,
                         std::span<const int32_t> others);

// A whole route beside control routes.
struct RouteContrast {
  double residual, control_residual;

  // For j from 1, q(s|S) less the controls' mean q at that place. It ends where a span saturates.
  std::vector<double> naive;

  static RouteContrast Of(const Residual& token, const Experts& route,
                          std::span<const Experts> controls);
};

}  // namespace starmoe::geometry
