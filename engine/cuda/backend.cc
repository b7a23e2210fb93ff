#include "engine/backend/backend.h"

#include <memory>
#include <string>

#include "engine/backend/cuda_module.h"
#include "engine/cuda/attention.h"
#include "engine/cuda/device.h"
#include "engine/cuda/families.h"
#include "engine/cuda/nccl.h"

#ifdef STARMOE_HAS_CUDNN
#include "engine/cuda/cudnn_attention.h"
#else
#include "engine/base/error.h"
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

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int device_index) : device_(device_index) {
    // A build for other architectures fails here, not in the middle of a run.
    Fill(device_, device_.ScratchMatrix(DType::kF32, 1, 1), 0);
    device_.Synchronize();
  }

  std::string Description() const override { return device_.description(); }
  bool HasNativeBf16() const override { return true; }
  int64_t AvailableBytes() const override { return device_.FreeBytes(); }
  int64_t LogitChunkElements() const override { return kCudaLogitChunkElements; }

  void* Allocate(int64_t bytes) override { return device_.TryAllocate(bytes).release(); }

  // cudaFree waits for the kernels that may still use the memory.
  void Free(void* data, int64_t /*bytes*/) noexcept override { cudaFree(data); }

  void Upload(const void* host, void* device, int64_t bytes) override {
    device_.Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    device_.Download(device, host, bytes);
  }
  void Synchronize() override { device_.Synchronize(); }

  std::string Transport() const override { return "NCCL"; }

  std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) override {
    return NewNcclCommunicator(device_, ranks);
  }

  GemmKernels& gemm() override { return *gemm_; }
  AttentionKernels& attention() override { return *attention_; }
  NormKernels& norm() override { return *norm_; }
  ElementwiseKernels& elementwise() override { return *elementwise_; }
  EncoderKernels& encoder() override { return *encoder_; }
  RoutingKernels& routing() override { return *routing_; }
  LossKernels& loss() override { return *loss_; }
  OptimizerKernels& optimizer() override { return *optimizer_; }

 private:
  Device device_;
  std::unique_ptr<GemmKernels> gemm_ = NewGemmKernels(device_);
  std::unique_ptr<AttentionKernels> attention_ =
      NewAttentionKernels(device_, NewAttentionCompiler(device_));
  std::unique_ptr<NormKernels> norm_ = NewNormKernels(device_);
  std::unique_ptr<ElementwiseKernels> elementwise_ = NewElementwiseKernels(device_);
  std::unique_ptr<EncoderKernels> encoder_ = NewEncoderKernels(device_);
  std::unique_ptr<RoutingKernels> routing_ = NewRoutingKernels(device_);
  std::unique_ptr<LossKernels> loss_ = NewLossKernels(device_);
  std::unique_ptr<OptimizerKernels> optimizer_ = NewOptimizerKernels(device_);
};

}  // namespace
}  // namespace starmoe::cuda

starmoe::Backend* StarmoeNewCudaBackend(int device_index) {
  return new starmoe::cuda::CudaBackend(device_index);
}

int StarmoeCudaDeviceCount() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
