#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "engine/backend/view.h"
#include "engine/cuda/graphs.h"
#include "engine/cuda/runtime.h"

namespace starmoe::cuda {

using DeviceBuffer = Owned<void*, cudaFree>;

// One GPU, and the one stream that orders all work on it.
class Device {
 public:
  // Rejects a device that is missing or too old. A step that uploads more than `staging_bytes`
  // waits for the device.
  explicit Device(int index, int64_t staging_bytes = 64 << 20);

  const std::string& description() const { return description_; }
  int multiprocessors() const { return multiprocessors_; }

  // While collectives run beside the kernels, a matmul that fills the device must leave them room.
  // Otherwise its last blocks would start only when its first had ended.
  void ReserveMultiprocessors(int count) { reserved_ = count; }
  int free_multiprocessors() const {
    return std::max(multiprocessors_ - reserved_, (multiprocessors_ + 1) / 2);
  }

  int compute_capability() const { return compute_capability_; }  // 90 for 9.0.

  // Records the answer to Backend::LastImplementation. The name must be a literal.
  void NoteImplementation(const char* name) { last_implementation_ = name; }
  const char* last_implementation() const { return last_implementation_; }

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
  std::function<void()> StartDownload(const void* device, void* host, int64_t bytes);
  void SetBytes(void* device, uint8_t value, int64_t bytes) const;
  void Synchronize();

  // Queues work's kernels as one graph. Whatever waits for the device in between launches what has
  // been captured, and the rest of the work then runs without one.
  void RunAsGraph(const char* name, const std::function<void()>& work);

  // Launches what has been captured. Call it before any wait that bypasses this class.
  void EndCapture();

 private:
  int index_;
  std::string description_;
  int multiprocessors_;
  int reserved_ = 0;
  int compute_capability_;
  const char* last_implementation_ = "";
  Owned<cudaStream_t, cudaStreamDestroy> stream_;

  Graphs graphs_;

  DeviceBuffer scratch_;
  int64_t scratch_bytes_ = 0;

  // Uploads pass through pinned memory, so that the host need not wait for the stream.
  Owned<void*, cudaFreeHost> staging_;
  int64_t staging_bytes_;
  int64_t staged_bytes_ = 0;
  int64_t uploads_ = 0;

  Owned<void*, cudaFreeHost> landing_;  // Pinned too, for StartDownload.
  Owned<cudaEvent_t, cudaEventDestroy> landed_;
};

}  // namespace starmoe::cuda
