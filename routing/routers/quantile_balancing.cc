#include "routing/routers/quantile_balancing.h"

#include "engine/ops/math.h"
#include "routing/routers/cutoffs.h"

namespace starmoe {
namespace {

// Probabilities are near 1 / E, so margins are stretched over the levels by a multiple of E.
double Stretch(int64_t experts) { return 4 * static_cast<double>(experts); }

}  // namespace

Tensor CountMargins(const Tensor& merits, const Tensor& mask) {
  const Tensor runner_up = Largest(Masked(merits, 1 - mask), 1);
  return CountsAboveLevels(Stretch(merits.cols()) * (merits - runner_up));
}

Tensor BalancedBias(const Tensor& bias, const Tensor& counts_per_token, int64_t top_k,
                    const Tensor& offered) {
  const Tensor experts = Sum(offered);
  const Tensor cutoffs = CutoffFor(counts_per_token, static_cast<double>(top_k) / experts);
  const Tensor next = offered * (bias - Reshape(cutoffs, bias.shape()) / Stretch(bias.size()));
  // With no expert to spare there is no runner-up, and nothing to balance.
  return Lerp(bias, next - Sum(next) / experts,
              offered * Greater(experts, static_cast<double>(top_k)));
}

}  // namespace starmoe
