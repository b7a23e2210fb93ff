#pragma once

// Runs a kernel one block at a time, each thread in a fiber. A warp runs all the way to the block's
// next barrier before another starts, which skews them as far as a GPU may.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>

// CUDA's built-in variables, set for the running thread.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace starmoe::cuda_host {

inline constexpr int kWarpLanes = 32;
inline constexpr int kMaxBlockThreads = 1024;

// Checks the launch at once. When the stream is waited for, each thread calls `run` with a copy of
// `closure`.
void EnqueueKernel(const cudaLaunchConfig_t& config, void (*run)(const void*),
                   std::span<const std::byte> closure);

// The rest is called by threads. It is stricter than CUDA: every thread of the block or the warp
// must take part, from the same place in the source.

int RunningLane();

void SyncBlock(std::source_location site);
void SyncWarp(unsigned mask, std::source_location site);

// These two do not order memory accesses, just as on a GPU.
uint32_t Shuffle(unsigned mask, uint32_t value, int source_lane, std::source_location site);
uint32_t Vote(unsigned mask, bool predicate, std::source_location site);

}  // namespace starmoe::cuda_host
