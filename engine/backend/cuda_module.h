#pragma once

#include "engine/backend/backend.h"

// The CUDA back end is a module that is loaded on demand, so that the program starts at once, and
// on machines without NVIDIA's libraries. This is all that the module exports.

namespace starmoe {
inline constexpr const char* kCudaModuleFile = "libstarmoe_cuda.so";
inline constexpr const char* kCudaModuleEntry = "StarmoeNewCudaBackend";
inline constexpr const char* kCudaModuleCount = "StarmoeCudaDeviceCount";

// This is known outside the module, so that memory can be predicted on a machine without a GPU.
inline constexpr int64_t kCudaLogitChunkElements = int64_t{1} << 28;

// CUTLASS's grouped kernels. The first three are Hopper's.
enum class GroupedVariant { kTall, kWide, kPingPong, kSm80, kTimed };

// The fast paths that a recipe can switch.
struct CudaOptions {
  bool cutlass = true;
  bool cudnn = true;
  bool graphs = false;
  GroupedVariant grouped_kernel = GroupedVariant::kTimed;
  bool overlap = true;
  int64_t nccl_multiprocessors = 8;
};
}  // namespace starmoe

// The caller owns the result. Throws an Error that says why if the device cannot be used.
extern "C" __attribute__((visibility("default"))) starmoe::Backend* StarmoeNewCudaBackend(
    int device_index, starmoe::CudaOptions options = {});

// Returns 0 without a driver.
extern "C" __attribute__((visibility("default"))) int StarmoeCudaDeviceCount();
