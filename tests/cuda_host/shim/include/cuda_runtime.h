#pragma once

// Stands in for NVIDIA's header of this name, so that a C++ compiler accepts a .cu file. It has
// only the intrinsics that the kernels use: any other is a compile error, never a guess.

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <source_location>
#include <span>
#include <type_traits>

#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/scheduler.h"

// NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's.

// Blocks run one at a time, so one copy serves them all. Thread-local storage gathers these
// variables, those of templates too, in one range that the checker can find.
#undef __shared__
#define __shared__ thread_local

#undef __launch_bounds__
#define __launch_bounds__(...)

inline void __syncthreads(std::source_location site = std::source_location::current()) {
  starmoe::cuda_host::SyncBlock(site);
}

inline void __syncwarp(unsigned mask = ~0U,
                       std::source_location site = std::source_location::current()) {
  starmoe::cuda_host::SyncWarp(mask, site);
}

inline unsigned __ballot_sync(unsigned mask, int predicate,
                              std::source_location site = std::source_location::current()) {
  return starmoe::cuda_host::Vote(mask, predicate != 0, site);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane,
              std::source_location site = std::source_location::current()) {
  return std::bit_cast<T>(
      starmoe::cuda_host::Shuffle(mask, std::bit_cast<uint32_t>(value), lane & 31, site));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask,
                  std::source_location site = std::source_location::current()) {
  return __shfl_sync(mask, value, starmoe::cuda_host::RunningLane() ^ lane_mask, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance,
                 std::source_location site = std::source_location::current()) {
  const int lane = starmoe::cuda_host::RunningLane();
  const int source = lane - static_cast<int>(distance);
  return __shfl_sync(mask, value, source < 0 ? lane : source, site);
}

inline void __stwb(uint2* address, uint2 value) { *address = value; }
inline void __stwb(uint4* address, uint4 value) { *address = value; }

[[noreturn]] inline void __trap() { __builtin_trap(); }

inline int __ffs(int bits) { return __builtin_ffs(bits); }

// NOLINTEND(clang-diagnostic-reserved-*)

inline float atomicAdd(float* address, float value) {
  return starmoe::cuda_host::AtomicAdd(address, value);
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  [&](Parameters... copies) {
    // The copies live on the host, and handing them to a thread is not the kernel's access.
    const auto call = [=]() __attribute__((no_sanitize("thread"))) { kernel(copies...); };
    using Call = decltype(call);
    static_assert(std::is_trivially_copyable_v<Call>, "a kernel's arguments are copied as bytes");
    starmoe::cuda_host::EnqueueKernel(
        *config, [](const void* closure) { (*static_cast<Call*>(closure))(); },
        std::as_bytes(std::span(&call, 1)));
  }(arguments...);
  return cudaSuccess;
}
