#pragma once

// Reductions. Each takes its terms in an order fixed by the shape and the model of GPU.

#include <cmath>

#include "engine/backend/kernels.h"
#include "engine/cuda/grid.cuh"

namespace starmoe::cuda {

struct Sum {
  static constexpr float kIdentity = 0;
  template <typename T>
  __device__ static T Of(T a, T b) {
    return a + b;
  }
};

struct Max {
  static constexpr float kIdentity = -INFINITY;
  __device__ static float Of(float a, float b) { return fmaxf(a, b); }
};

// Reduces each run of kLanes lanes, all of which get the result. The whole warp must call it.
template <typename Op, int kLanes = kWarpLanes, typename T>
__device__ T WarpReduce(T value) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = Op::Of(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread of the block must call it, and gets the result. It is a barrier too.
template <typename Op, typename T>
__device__ T BlockReduce(T value) {
  __shared__ T of_warp[kWarpLanes];
  value = WarpReduce<Op>(value);
  if (Lane() == 0) of_warp[WarpOfBlock()] = value;
  __syncthreads();
  value = Lane() < WarpsInBlock() ? of_warp[Lane()] : static_cast<T>(Op::kIdentity);
  __syncthreads();
  return WarpReduce<Op>(value);
}

// Implements ElementwiseKernels::Reduce.
void Reduce(Device& device, ReduceOp op, View x, View y);

// y[1,C] gets the sum of the rows of the strided partials[R,C], which are few. All fp32. Uses no
// scratch.
void AddPartialSums(Device& device, View partials, View y, Write write = Write::kAdd);

}  // namespace starmoe::cuda
