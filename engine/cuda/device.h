#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "engine/backend/view.h"

namespace starmoe::cuda {

// Throws an Error unless `status` is success. A kernel's failure shows in some later call.
void Check(cudaError_t status, const char* call);

// Owns a handle or an allocation of NVIDIA's libraries. Nothing can be done if releasing it fails.
template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};
template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using DeviceBuffer = Owned<void*, cudaFree>;

// One GPU, and the one stream that orders all work on it.
class Device {
 public:
  // Rejects a device that is missing or too old.
  explicit Device(int index);

  const std::string& description() const { return description_; }
  int multiprocessors() const { return multiprocessors_; }
  int compute_capability() const { return compute_capability_; }  // 90 for 9.0.

  // CUDA keeps a current device for each host thread. Every method below sets it.
  void MakeCurrent() const;

  cudaStream_t Stream() const;

  int64_t FreeBytes() const;

  DeviceBuffer TryAllocate(int64_t bytes) const;  // Null if memory has run out.
  DeviceBuffer Allocate(int64_t bytes) const;

  // Working memory, valid for the kernels launched before the next call.
  void* Scratch(int64_t bytes);
  View ScratchMatrix(DType dtype, int64_t rows, int64_t cols) {
    return View::Of(Scratch(rows * cols * SizeOf(dtype)), dtype, rows, cols);
  }

  void Upload(const void* host, void* device, int64_t bytes);
  void Download(const void* device, void* host, int64_t bytes);
  void SetBytes(void* device, uint8_t value, int64_t bytes) const;
  void Synchronize();

 private:
  int index_;
  std::string description_;
  int multiprocessors_;
  int compute_capability_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;

  DeviceBuffer scratch_;
  int64_t scratch_bytes_ = 0;

  // Uploads pass through pinned memory, so that the host need not wait for the stream.
  Owned<void*, cudaFreeHost> staging_;
  int64_t staged_bytes_ = 0;
};

}  // namespace starmoe::cuda
