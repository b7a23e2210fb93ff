#pragma once

// Scalar arithmetic shared by the CPU code and the CUDA kernels.

#include <cmath>
#include <cstring>

#include "engine/base/portable.h"
#include "engine/base/random.h"

namespace starmoe {

enum class UnaryOp { kExp, kLog, kSqrt, kSigmoid, kLogSigmoid, kNormalCdf, kTanh };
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
    case UnaryOp::kLogSigmoid:
      return (x < 0 ? x : 0) - log1pf(expf(-fabsf(x)));
    case UnaryOp::kNormalCdf:  // Unlike 1 + erf, erfc keeps its precision in the lower tail.
      return 0.5F * erfcf(-0.70710678F * x);
    case UnaryOp::kTanh:
      return tanhf(x);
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

// A gated activation. With g = min(gate, limit), and u = clamp(up, -limit, limit):
//   y = (u + shift) * g * sigmoid(g * (linear + cubic * g^2))
// The default is SwiGLU. The factor g is left out of a plain sigmoid gate.
struct Glu {
  float linear = 1, cubic = 0;
  float limit = INFINITY, shift = 0;
  bool is_sigmoid = false;

  static Glu Sigmoid() { return {.is_sigmoid = true}; }
  static Glu TanhGelu() { return {.linear = 1.5957691216F, .cubic = 0.0713548163F}; }
  static Glu Clamped(float limit) { return {.linear = 1.702F, .limit = limit, .shift = 1}; }

  bool operator==(const Glu&) const = default;
};

// The order of top-k selection: higher scores first, ties to the lower index. NaN counts as minus
// infinity, so that the order is total and a diverged model still selects exactly k.
STARMOE_HOST_DEVICE inline bool RanksBefore(float score, int64_t index, float other_score,
                                            int64_t other_index) {
  const float a = score > -INFINITY ? score : -INFINITY;
  const float b = other_score > -INFINITY ? other_score : -INFINITY;
  return a > b || (a == b && index < other_index);
}

// The same order as one number, which is larger for what ranks earlier. The index is below 2^32.
STARMOE_HOST_DEVICE inline uint64_t RankKey(float score, int64_t index) {
  const float value = score > -INFINITY ? score : -INFINITY;
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  constexpr uint32_t kSign = 0x80000000U;
  const uint32_t ordered = value < 0 ? ~bits : bits | kSign;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(index);
}

enum class Distribution { kUniform, kNormal };  // Uniform on (0, 1); standard normal.

// Random draws for tokens. Each depends on the token's sequence and position, and so neither on the
// padding nor on how the sequences are split into passes.
struct Noise {
  static constexpr int64_t kMostPositions = 1 << 20;

  Random random;
  Distribution distribution;
  int64_t first_sequence;  // The index, in the whole run, of the pass's sequence 0.

  STARMOE_HOST_DEVICE float At(int64_t sequence, int64_t position, int64_t col,
                               int64_t cols) const {
    const uint64_t token = static_cast<uint64_t>(first_sequence + sequence) * kMostPositions;
    const uint64_t index = (token + position) * cols + col;
    return distribution == Distribution::kNormal ? random.Normal(index) : random.Uniform(index);
  }
};

// Dropout is a function of a key for each row, which is two of those uniform draws. No mask is
// stored, and a row that goes to another rank's expert takes its mask along in eight bytes.
struct RowKey {
  uint32_t first, second;

  STARMOE_HOST_DEVICE static RowKey Of(const float* draws) {
    return {Scramble(static_cast<uint32_t>(draws[0] * 0x1p24F)),
            Scramble(static_cast<uint32_t>(draws[1] * 0x1p24F))};
  }
  STARMOE_HOST_DEVICE bool Keeps(uint32_t element, float rate) const {
    return Scramble(Scramble(first + element) ^ second) >> 8 >= Threshold(rate);
  }
  STARMOE_HOST_DEVICE static uint32_t Threshold(float rate) {
    return static_cast<uint32_t>(rate * 0x1p24F);
  }
  // MurmurHash3's finaliser, which unlike Philox costs little beside the memory traffic.
  STARMOE_HOST_DEVICE static uint32_t Scramble(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
  }
};

// One step of Sanger's rule for a basis V, with H = share * sums:
//   change = H - tril(H V^T) V, each row divided by max(H_e . V_e, kLeastVariance) if scale-free
//   V = V + rate * change, each row divided by the root of its squared norm or of kLeastSquares
struct HebbianStep {
  static constexpr float kLeastVariance = 1e-12F, kLeastSquares = 1e-24F;

  float share;  // 1 / tokens
  float rate;
  bool scale_free;
};

// A pixel is an int32 with red in its lowest byte, then green and blue. Channel c of it becomes
// byte * scale[c] + shift[c].
struct PixelScale {
  float scale[3], shift[3];
};

// One AdamW step, as torch.optim.AdamW takes it:
//   g = gradient * GradientScale(squares)
//   mean = beta1 * mean + one_minus_beta1 * g
//   variance = beta2 * variance + one_minus_beta2 * g * g
//   weight = weight * decay - step_size * mean / (sqrt(variance) * variance_scale + eps)
// The complements are given because 1 - 0.999f is off by 1e-5 of itself.
struct AdamWStep {
  float clip_norm;  // 0 turns clipping off.
  float beta1, one_minus_beta1;
  float beta2, one_minus_beta2;
  float decay;           // 1 - lr * weight_decay
  float step_size;       // lr / (1 - beta1^t)
  float variance_scale;  // 1 / sqrt(1 - beta2^t)
  float eps;
};

// The factor by which clipping scales a gradient whose squared norm is `squares`.
STARMOE_HOST_DEVICE inline float GradientScale(float clip_norm, float squares) {
  return clip_norm > 0 ? fminf(1, clip_norm / (sqrtf(squares) + 1e-6F)) : 1;
}

// One step of torch.optim.Muon for a matrix, with g as the clipped gradient:
//   m = momentum * m + one_minus_momentum * g
//   x = momentum * m + one_minus_momentum * g, divided by its norm or by kLeastNorm
//   x = (kA I + kB x x^T + kC (x x^T)^2) x, several times
//   weight = weight * decay - step_size * x
struct MuonStep {
  static constexpr float kLeastNorm = 1e-7F;
  static constexpr float kA = 3.4445F, kB = -4.775F, kC = 2.0315F;

  float clip_norm;  // 0 turns clipping off.
  float momentum, one_minus_momentum;
  float decay;      // 1 - lr * weight_decay
  float step_size;  // lr * 0.2 * sqrt(max(rows, cols))
};

}  // namespace starmoe
