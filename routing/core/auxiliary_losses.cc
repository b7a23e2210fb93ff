#include "routing/core/auxiliary_losses.h"

#include "engine/ops/math.h"

namespace starmoe {

void BalanceLossConfig::Describe(Fields& f) {
  f.Choice("type", type, {"switch", "none"}, "The loss that evens out the experts' load.");
  f.Add("weight", weight, "For each layer; the Switch loss is 1 at balance.").AtLeast(0);
}

void AuxiliaryLosses::Describe(Fields& f) {
  f.Section("balance_loss", balance);
  f.Add("z_loss_weight", z_weight, "Of the loss that keeps router logits small.").AtLeast(0);
}

Tensor AuxiliaryLosses::Compute(const Tensor& logits, const Tensor& mask, int64_t top_k) const {
  Tensor total;
  const auto add = [&](const Tensor& term) { total = total ? total + term : term; };
  if (balance.type == BalanceLossConfig::Type::kSwitch && balance.weight > 0) {
    add(balance.weight * SwitchLoss(Softmax(logits), mask, top_k));
  }
  if (z_weight > 0) add(z_weight * ZLoss(logits));
  return total;
}

Tensor SwitchLoss(const Tensor& probabilities, const Tensor& mask, int64_t top_k) {
  const double scale = static_cast<double>(mask.cols()) / static_cast<double>(top_k);
  return scale * Sum(Mean(mask, 0) * Mean(probabilities, 0));
}

Tensor ZLoss(const Tensor& logits) {
  const Tensor log_sum_exp = LogSumExp(logits);
  return Mean(log_sum_exp * log_sum_exp);
}

}  // namespace starmoe
