#pragma once

// Unweighted losses that even out the load, from probabilities[T,E] and the mask[T,E] of the top k.

#include "engine/ops/sequences.h"

namespace starmoe {

// Returns (E/k) * sum over experts of shares[1,E] * (mean probability), where an expert's share is
// the fraction of tokens sent to it. It is 1 at balance for any k, and E/k on collapse.
Tensor SwitchLoss(const Tensor& probabilities, const Tensor& shares, int64_t top_k);

// The mean over the sequences of each one's Switch loss.
Tensor SequenceLoss(const Tensor& probabilities, const Tensor& mask, int64_t top_k,
                    const Sequences& sequences);

// Half the sum of the squared coefficients of variation of the experts' importance and smooth load,
// as Tutel has them. It sets probabilities against the k-th highest noisy logit.
Tensor LoadImportanceLoss(const Tensor& probabilities, const Tensor& noisy_logits, int64_t top_k,
                          double noise_deviation);

}  // namespace starmoe
