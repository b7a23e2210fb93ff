#pragma once

// Scalar arithmetic shared by the CPU code and the CUDA kernels.

#include <cmath>

#include "engine/base/portable.h"

namespace starmoe {

enum class UnaryOp { kExp, kLog, kSqrt, kSigmoid };
enum class BinaryOp { kAdd, kSubtract, kMultiply, kDivide, kMaximum, kGreater };

STARMOE_HOST_DEVICE inline float Apply(UnaryOp op, float x) {
  switch (op) {
    case UnaryOp::kExp:
      return expf(x);
    case UnaryOp::kLog:
      return logf(x);
    case UnaryOp::kSqrt:
      return sqrtf(x);
    case UnaryOp::kSigmoid:
      return 1 / (1 + expf(-x));
  }
  return NAN;
}

STARMOE_HOST_DEVICE inline float Apply(BinaryOp op, float a, float b) {
  switch (op) {
    case BinaryOp::kAdd:
      return a + b;
    case BinaryOp::kSubtract:
      return a - b;
    case BinaryOp::kMultiply:
      return a * b;
    case BinaryOp::kDivide:
      return a / b;
    case BinaryOp::kMaximum:
      return a < b ? b : a;
    case BinaryOp::kGreater:
      return a > b ? 1.0F : 0.0F;
  }
  return NAN;
}

// The order of top-k selection: higher scores first, ties to the lower index. NaN counts as minus
// infinity, so that the order is total and a diverged model still selects exactly k.
STARMOE_HOST_DEVICE inline bool RanksBefore(float score, int64_t index, float other_score,
                                            int64_t other_index) {
  const float a = score > -INFINITY ? score : -INFINITY;
  const float b = other_score > -INFINITY ? other_score : -INFINITY;
  return a > b || (a == b && index < other_index);
}

// One AdamW step, as torch.optim.AdamW takes it:
//   g = gradient * gradient_scale
//   mean = beta1 * mean + one_minus_beta1 * g
//   variance = beta2 * variance + one_minus_beta2 * g * g
//   weight = weight * decay - step_size * mean / (sqrt(variance) * variance_scale + eps)
// The complements are given because 1 - 0.999f is off by 1e-5 of itself.
struct AdamWStep {
  float gradient_scale;  // From clipping.
  float beta1, one_minus_beta1;
  float beta2, one_minus_beta2;
  float decay;           // 1 - lr * weight_decay
  float step_size;       // lr / (1 - beta1^t)
  float variance_scale;  // 1 / sqrt(1 - beta2^t)
  float eps;
};

}  // namespace starmoe
