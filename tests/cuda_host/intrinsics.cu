#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "tests/cuda_host/intrinsics.h"

namespace starmoe::cuda {
namespace {

__global__ void ObserveKernel(float* counter, Observation* observations) {
  __shared__ int32_t offers[kObservers];
  const int32_t index = threadIdx.x;
  Observation& seen = observations[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + index];
  seen.shuffled = __shfl_sync(kAllLanes, index, 37);
  seen.shuffled_xor = __shfl_xor_sync(kAllLanes, index, 9);
  seen.shuffled_up = __shfl_up_sync(kAllLanes, index, 4);
  seen.ballot = __ballot_sync(kAllLanes, index % 3 == 0);
  seen.first_set_bit = __ffs(index);
  offers[index] = index;
  __syncwarp();
  seen.from_next_lane = offers[index ^ 1];
  __syncthreads();
  seen.from_opposite_thread = offers[kObservers - 1 - index];
  seen.before_atomic_add = atomicAdd(counter, 1.0F);
  Bf16 rounded;
  Narrow(1 + index / 256.0F, rounded);
  seen.rounded = Widen(rounded);
}

}  // namespace

void Observe(const Device& device, float* counter, Observation* observations) {
  Launch(device, ObserveKernel, {3, kObservers, 2}, counter, observations);
}

}  // namespace starmoe::cuda
