#pragma once

// Launching kernels, and sharing their work among threads.

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/base/portable.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr int kBlockThreads = 256;

__host__ __device__ constexpr int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

struct Grid {
  int64_t blocks;
  int threads = kBlockThreads;
  int64_t slices = 1;  // gridDim.y
};

// Grids for the loops below. They stop at a few waves of blocks, beyond which the loops go round.
inline Grid BlockForEach(const Device& device, int64_t count, int threads = kBlockThreads) {
  return {Min(count, 32 * device.multiprocessors()), threads};
}
inline Grid WarpForEach(const Device& device, int64_t count) {
  return BlockForEach(device, CeilDiv(count, kBlockThreads / kWarpLanes));
}
inline Grid ThreadForEach(const Device& device, int64_t count) {
  return BlockForEach(device, CeilDiv(count, kBlockThreads));
}

// Does nothing for an empty grid, which CUDA would refuse.
template <typename... Parameters, typename... Arguments>
void Launch(const Device& device, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0 || grid.slices == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(grid.blocks, grid.slices);
  config.blockDim = dim3(grid.threads);
  config.stream = device.Stream();
  Check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel launch");
}

// A range for loops: at, at + step, ... while below stop.
struct Steps {
  int64_t at, stop, step;

  __device__ Steps begin() const { return *this; }
  __device__ Steps end() const { return *this; }
  __device__ bool operator!=(const Steps& last) const { return at < last.stop; }
  __device__ int64_t operator*() const { return at; }
  __device__ void operator++() { at += step; }
};

__device__ inline int Lane() { return threadIdx.x % kWarpLanes; }
__device__ inline int WarpOfBlock() { return threadIdx.x / kWarpLanes; }
__device__ inline int WarpsInBlock() { return blockDim.x / kWarpLanes; }

// The caller's share of the items below `count`.
__device__ inline Steps AmongBlocks(int64_t count) { return {blockIdx.x, count, gridDim.x}; }
__device__ inline Steps AmongWarps(int64_t count) {
  return {int64_t{blockIdx.x} * WarpsInBlock() + WarpOfBlock(), count,
          int64_t{gridDim.x} * WarpsInBlock()};
}
__device__ inline Steps AmongThreads(int64_t count) {
  return {int64_t{blockIdx.x} * blockDim.x + threadIdx.x, count, int64_t{gridDim.x} * blockDim.x};
}

// The caller's share of a row that its block or warp works on, N columns at a time.
template <int N = 1>
__device__ Steps AcrossBlock(int64_t cols) {
  return {N * threadIdx.x, cols, N * blockDim.x};
}
template <int N = 1>
__device__ Steps AcrossWarp(int64_t cols) {
  return {N * Lane(), cols, N * kWarpLanes};
}

__device__ inline int64_t RowsInUse(int64_t rows, const int32_t* used_rows) {
  return used_rows != nullptr ? *used_rows : rows;
}

// Calls body(row, col) for the thread's share of a matrix, N columns at a time.
template <int N = 1, typename Body>
__device__ void ForEachCell(int64_t rows, int64_t cols, Body body) {
  const int64_t packs = cols / N;
  for (const int64_t i : AmongThreads(rows * packs)) {
    const int64_t row = i / packs;
    body(row, (i - row * packs) * N);
  }
}

}  // namespace starmoe::cuda
