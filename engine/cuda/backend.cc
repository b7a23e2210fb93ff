#include "engine/backend/backend.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "engine/backend/cuda_module.h"
#include "engine/backend/watched.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cuda/attention.h"
#include "engine/cuda/cutlass/grouped_gemm.h"
#include "engine/cuda/device.h"
#include "engine/cuda/event_timeline.h"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/nccl.h"

#ifdef STARMOE_HAS_CUDNN
#include "engine/cuda/cudnn_attention.h"
#endif

namespace starmoe::cuda {
namespace {

AttentionCompiler NewAttentionCompiler([[maybe_unused]] Device& device) {
#ifdef STARMOE_HAS_CUDNN
  return NewCudnnCompiler(device);
#else
  return [](const AttentionCall&) -> FusedAttention {
    Fail(ErrorCode::kUnimplemented, "this build has no cuDNN");
  };
#endif
}

// Names the kernels for Nsight. Without a profiler these calls return at once.
class NvtxRanges final : public KernelWatcher {
  void Begin(const KernelCall& call) override { nvtxRangePushA(call.name); }
  void End(const KernelCall& /*call*/, const char* /*implementation*/) override { nvtxRangePop(); }
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device_index, CudaOptions options) : options_(options), device_(device_index) {
    // A build for other architectures fails here, not in the middle of a run.
    Fill(device_, device_.ScratchMatrix(DType::kF32, 1, 1), 0);
    device_.Synchronize();
    std::vector<NamedGroupedKernel> grouped;
    if (options.cutlass) grouped = CutlassKernels(device_, options.grouped_kernel);
    kernels_ = {.gemm = NewGemmKernels(device_, std::move(grouped)),
                .attention = NewAttentionKernels(
                    device_, options.cudnn ? NewAttentionCompiler(device_) : nullptr),
                .recurrence = NewRecurrenceKernels(device_),
                .norm = NewNormKernels(device_),
                .elementwise = NewElementwiseKernels(device_),
                .encoder = NewEncoderKernels(device_),
                .routing = NewRoutingKernels(device_),
                .gate = NewGateKernels(device_),
                .loss = NewLossKernels(device_),
                .optimizer = NewOptimizerKernels(device_)};
  }

  ~CudaBackend() override { kernels_ = {}; }  // The kernel sets refer to the device.

  std::string Description() const override { return device_.description(); }
  bool UsesHostMemory() const override { return false; }
  Precision FastestPrecision() const override { return Precision::kBf16; }
  int64_t AvailableBytes() const override { return device_.FreeBytes(); }
  int64_t LogitChunkElements() const override { return kCudaLogitChunkElements; }

  void* Allocate(int64_t bytes) override { return device_.TryAllocate(bytes).release(); }

  // cudaFree is not promised to wait for the kernels that may still use the memory.
  void Free(void* data, int64_t /*bytes*/) noexcept override {
    try {
      device_.EndCapture();
      cudaStreamSynchronize(device_.Stream());  // A kernel's fault shows at the next checked call.
    } catch (const std::exception& error) {
      WriteError(error.what());
      std::abort();  // Kernels were lost, so no later result could be trusted.
    }
    cudaFree(data);
  }

  void Upload(const void* host, void* device, int64_t bytes) override {
    device_.Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    device_.Download(device, host, bytes);
  }
  std::function<void()> StartDownload(const void* device, void* host, int64_t bytes) override {
    return device_.StartDownload(device, host, bytes);
  }
  void Synchronize() override { device_.Synchronize(); }

  std::unique_ptr<Timeline> NewTimeline() override { return NewEventTimeline(device_); }
  const char* LastImplementation() const override { return device_.last_implementation(); }

  void RunPhase(const char* name, const std::function<void()>& work) override {
    nvtxRangePushA(name);
    options_.graphs ? device_.RunAsGraph(name, work) : work();
    nvtxRangePop();
  }

  std::string Transport() const override { return "NCCL"; }

  std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) override {
    if (std::exchange(options_.graphs, false)) Warn("cuda.graphs has no effect on several ranks");
    return NewNcclCommunicator(device_, ranks, options_);
  }

 private:
  CudaOptions options_;
  Device device_;
};

}  // namespace
}  // namespace starmoe::cuda

starmoe::Backend* StarmoeNewCudaBackend(int device_index, starmoe::CudaOptions options) {
  static starmoe::cuda::NvtxRanges ranges;
  return Watched(std::make_unique<starmoe::cuda::CudaBackend>(device_index, options), ranges)
      .release();
}

int StarmoeCudaDeviceCount() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
