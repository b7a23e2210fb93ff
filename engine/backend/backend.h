#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/backend/communicator.h"
#include "engine/backend/kernels.h"

namespace starmoe {

// One device: its memory and its kernels. Used by one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "CPU, 2 threads, AVX3".
  virtual std::string Description() const = 0;

  // Whether the hardware multiplies bf16 itself. bf16 works either way.
  virtual bool HasNativeBf16() const = 0;

  // What Allocate could hand out now.
  virtual int64_t AvailableBytes() const = 0;

  // How many logits the loss should form at once: few for a cache, many to fill a GPU.
  virtual int64_t LogitChunkElements() const = 0;

  // Memory from the system, aligned to 256 bytes, or null if there is none. Slow: Allocator caches.
  virtual void* Allocate(int64_t bytes) = 0;
  virtual void Free(void* data, int64_t bytes) noexcept = 0;

  // Ordered with the kernels. The host's buffer is free for reuse, or filled, on return.
  virtual void Upload(const void* host, void* device, int64_t bytes) = 0;
  virtual void Download(const void* device, void* host, int64_t bytes) = 0;

  // Waits for every kernel called so far.
  virtual void Synchronize() = 0;

  // Connects to the other ranks' devices, which must have the same transport. Without one, the
  // communicator only pretends.
  virtual std::string Transport() const { return "none"; }
  virtual std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) {
    return std::make_unique<Communicator>(ranks);
  }

  virtual GemmKernels& gemm() = 0;
  virtual AttentionKernels& attention() = 0;
  virtual NormKernels& norm() = 0;
  virtual ElementwiseKernels& elementwise() = 0;
  virtual EncoderKernels& encoder() = 0;
  virtual RoutingKernels& routing() = 0;
  virtual LossKernels& loss() = 0;
  virtual OptimizerKernels& optimizer() = 0;
};

}  // namespace starmoe
