#include "routing/routers/balance_losses.h"

#include <algorithm>

#include "engine/ops/dispatch.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

// The squared coefficient of variation, with the unbiased variance.
Tensor SquaredVariation(const Tensor& values) {
  const Tensor mean = Mean(values);
  const Tensor deviations = values - mean;
  const auto freedom = static_cast<double>(std::max<int64_t>(1, values.size() - 1));
  const Tensor variance = Sum(deviations * deviations) / freedom;
  return variance / (mean * mean + 1e-10);
}

}  // namespace

Tensor SwitchLoss(const Tensor& probabilities, const Tensor& shares, int64_t top_k) {
  const double scale = static_cast<double>(shares.cols()) / static_cast<double>(top_k);
  return scale * Sum(shares * Mean(probabilities, 0));
}

Tensor SequenceLoss(const Tensor& probabilities, const Tensor& mask, int64_t top_k,
                    const Sequences& sequences) {
  const Tensor counts = sequences.SumWithinEach(mask);
  const Tensor length = sequences.SumWithinEach(Tensor::Full(mask.device(), {mask.rows(), 1}, 1));
  const double scale =
      static_cast<double>(mask.cols()) / static_cast<double>(top_k * sequences.count());
  return scale * Sum(probabilities * (counts / (length * length)));
}

Tensor LoadImportanceLoss(const Tensor& probabilities, const Tensor& noisy_logits, int64_t top_k,
                          double noise_deviation) {
  Tensor last_chosen = TopKMask(noisy_logits, top_k);
  if (top_k > 1) last_chosen = last_chosen - TopKMask(noisy_logits, top_k - 1);
  const Tensor threshold = Sum(noisy_logits * last_chosen, 1);
  const Tensor load = Sum(NormalCdf((probabilities - threshold) / noise_deviation), 0);
  const Tensor of_importance = SquaredVariation(Sum(probabilities, 0));
  return 0.5 * (of_importance + SquaredVariation(load));
}

}  // namespace starmoe
