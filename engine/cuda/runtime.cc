#include "engine/cuda/runtime.h"

#include "engine/base/error.h"

namespace starmoe::cuda {

void Check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    Reject("this build has no kernels for this GPU ({}); add it to CMAKE_CUDA_ARCHITECTURES",
           cudaGetErrorString(status));
  }
  Fail(status == cudaErrorMemoryAllocation ? ErrorCode::kResourceExhausted : ErrorCode::kInternal,
       "CUDA failed in {}: {}", call, cudaGetErrorString(status));
}

}  // namespace starmoe::cuda
