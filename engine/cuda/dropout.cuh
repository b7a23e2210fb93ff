#pragma once

// A DropoutMask in the form that device code uses.

#include <cstdint>

#include "engine/backend/kernels.h"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {

struct Dropper {
  float rate;
  float kept_factor;
  Matrix<float> keys;

  Dropper(const DropoutMask& mask)  // Implicit, so that a launch takes a mask.
      : rate(mask.rate), kept_factor(1 / (1 - mask.rate)), keys(mask.keys) {}

  // At a rate of 0 there may be no keys, and any key keeps everything.
  __device__ RowKey KeyOf(int64_t row) const {
    return rate > 0 ? RowKey::Of(keys.At(row)) : RowKey{};
  }
};

}  // namespace starmoe::cuda
