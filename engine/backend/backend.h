#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/backend/communicator.h"
#include "engine/backend/kernels.h"
#include "engine/backend/timeline.h"

namespace starmoe {

// One device: its memory and its kernels. Used by one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device for people, as in "CPU, 2 threads, AVX3".
  virtual std::string Description() const = 0;

  // The precision in which the hardware multiplies fastest. The others work too.
  virtual Precision FastestPrecision() const = 0;

  bool HasInt16Products() const { return kernels_.int16_gemm != nullptr; }

  // The bytes that Allocate could hand out now.
  virtual int64_t AvailableBytes() const = 0;

  // Whether those bytes are the host's, which the rest of the process draws on too.
  virtual bool UsesHostMemory() const { return true; }

  // How many logits the loss should form at once: few for a cache, many to fill a GPU.
  virtual int64_t LogitChunkElements() const = 0;

  // Returns memory aligned to 256 bytes, or null if there is none. It is slow, so Allocator caches.
  virtual void* Allocate(int64_t bytes) = 0;
  virtual void Free(void* data, int64_t bytes) noexcept = 0;

  // Copies are ordered with the kernels. On return the host's buffer is free for reuse, or filled.
  virtual void Upload(const void* host, void* device, int64_t bytes) = 0;
  virtual void Download(const void* device, void* host, int64_t bytes) = 0;

  // Download in two halves: the host's buffer is filled once the result has been called, which
  // does not wait for the kernels queued in between. Only one, of a few numbers, may be pending.
  virtual std::function<void()> StartDownload(const void* device, void* host, int64_t bytes) {
    Download(device, host, bytes);
    return [] {};
  }

  // Waits for every kernel called so far.
  virtual void Synchronize() = 0;

  // Runs a part of a training step, which is likely to call the same kernels as last time.
  virtual void RunPhase(const char* /*name*/, const std::function<void()>& work) { work(); }

  // The timeline must not outlive the back end.
  virtual std::unique_ptr<Timeline> NewTimeline() { return std::make_unique<Timeline>(); }

  // Names what ran the last matmul or attention, such as "cuDNN". It is empty if the back
  // end has no fast path to fall back from, or if the call had nothing to do.
  virtual const char* LastImplementation() const { return ""; }

  // c = a b by the vendor's library alone: the yardstick of benchmarks.
  virtual void LibraryGemm(View a, View b, Transposed b_form, View c) {
    gemm().Gemm(a, Transposed::kNo, b, b_form, c, Write::kReplace);
  }

  // Connects to the other ranks' devices, which must have the same transport. Without one, the
  // communicator only pretends.
  virtual std::string Transport() const { return "none"; }
  virtual std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) {
    return std::make_unique<Communicator>(ranks);
  }

  // Exact products are within any bound, so they serve a back end that has no others.
  GemmKernels& gemm(Products products = Products::kExact) {
    return products == Products::kInt16 && kernels_.int16_gemm ? *kernels_.int16_gemm
                                                               : *kernels_.gemm;
  }
  AttentionKernels& attention() { return *kernels_.attention; }
  RecurrenceKernels& recurrence() { return *kernels_.recurrence; }
  NormKernels& norm() { return *kernels_.norm; }
  ElementwiseKernels& elementwise() { return *kernels_.elementwise; }
  EncoderKernels& encoder() { return *kernels_.encoder; }
  RoutingKernels& routing() { return *kernels_.routing; }
  GateKernels& gate() { return *kernels_.gate; }
  LossKernels& loss() { return *kernels_.loss; }
  OptimizerKernels& optimizer() { return *kernels_.optimizer; }

 protected:
  // Each back end's constructor sets all of these but the last.
  struct {
    std::unique_ptr<GemmKernels> gemm;
    std::unique_ptr<AttentionKernels> attention;
    std::unique_ptr<RecurrenceKernels> recurrence;
    std::unique_ptr<NormKernels> norm;
    std::unique_ptr<ElementwiseKernels> elementwise;
    std::unique_ptr<EncoderKernels> encoder;
    std::unique_ptr<RoutingKernels> routing;
    std::unique_ptr<GateKernels> gate;
    std::unique_ptr<LossKernels> loss;
    std::unique_ptr<OptimizerKernels> optimizer;
    std::unique_ptr<GemmKernels> int16_gemm;
  } kernels_;
};

}  // namespace starmoe
