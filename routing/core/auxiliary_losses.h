#pragma once

#include "engine/config/fields.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

struct BalanceLossConfig {
  enum class Type { kSwitch, kNone };

  Type type = Type::kSwitch;
  double weight = 0.01;

  void Describe(Fields& f);
};

// Each is computed for one layer and micro-batch; layers add up and micro-batches are averaged.
struct AuxiliaryLosses {
  BalanceLossConfig balance;
  double z_weight = 0;

  void Describe(Fields& f);

  // Their weighted sum for logits[T,E] and the mask of the top k; empty if all are off.
  Tensor Compute(const Tensor& logits, const Tensor& mask, int64_t top_k) const;
};

// (E/k) * sum over experts of (share of tokens sent) * (mean probability). It is 1 at balance for
// any k, and E/k when every token picks the same experts with certainty.
Tensor SwitchLoss(const Tensor& probabilities, const Tensor& mask, int64_t top_k);

// The mean of logsumexp(logits)^2.
Tensor ZLoss(const Tensor& logits);

}  // namespace starmoe
