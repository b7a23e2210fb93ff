#include "engine/tensor/device_factory.h"

#include <dlfcn.h>

#include <algorithm>

#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/reference/reference_backend.h"

namespace starmoe {
namespace {

// Returns null if the module cannot be loaded. It is never unloaded: its back end and its
// exceptions point into it.
void* FindInCudaModule(const char* name) {
  void* module = dlopen(kCudaModuleFile, RTLD_NOW | RTLD_LOCAL);
  return module != nullptr ? dlsym(module, name) : nullptr;
}

int GpuCount() {
  void* count = FindInCudaModule(kCudaModuleCount);
  return count != nullptr ? reinterpret_cast<decltype(&StarmoeCudaDeviceCount)>(count)() : 0;
}

std::unique_ptr<Backend> LoadCudaBackend(int64_t local_rank, CudaOptions options) {
  void* entry = FindInCudaModule(kCudaModuleEntry);
  if (entry == nullptr) {
    const std::string_view reason = dlerror();
    if (!reason.starts_with(fmt::format("{}: cannot open", kCudaModuleFile))) {
      Reject("the CUDA back end cannot be loaded: {}", reason);
    }
    Reject(
        "this build has no CUDA back end. With the CUDA toolkit installed, run tools/build on the "
        "machine that has the GPU, or elsewhere name its architecture, as in "
        "`tools/build -DCMAKE_CUDA_ARCHITECTURES=90` for an H100");
  }
  const int index = GpuCount() == 1 ? 0 : static_cast<int>(local_rank);
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&StarmoeNewCudaBackend)>(entry)(index, options));
}

// This is asked first, to spare machines without a GPU the loading of NVIDIA's libraries.
bool HasNvidiaDriver() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr; }

}  // namespace

void DeviceConfig::Describe(Fields& f) {
  f.Choice(
       "device", kind, {"auto", "cpu", "cuda"},
       "The device. auto takes a GPU if there is one. OMP_NUM_THREADS limits the CPU's threads.")
      .Affects(Impact::kInvocation);
  f.Choice(
       "precision", precision, {"fp32", "bf16", "int16", "auto"},
       "How the model multiplies. bf16 keeps fp32 master weights. int16 rounds only inside a CPU's "
       "matmuls, and on a GPU means fp32. auto takes the fastest that the hardware has.")
      .Affects(Impact::kResult);
  f.Section("cuda", cuda).Affects(Impact::kInvocation);
  f.Section("fuse", fuse).Affects(Impact::kInvocation);
}

void DeviceConfig::Fuse::Describe(Fields& f) {
  f.Add("router", router,
        "Let routers read bf16 directly, select with one softmax, and dispatch token by token.");
  f.Add("hebbian", hebbian, "Update STAR's basis in one pass over the tokens.");
  f.Add("epilogues", epilogues,
        "In BERT and ViT, add biases together with GELU, dropout and the residual.");
  f.Add("aligned_head", aligned_head,
        "Give the output head's matmuls aligned shapes, whatever the vocabulary.");
}

void DeviceConfig::Cuda::Describe(Fields& f) {
  f.Add("cutlass", cutlass, "In bf16, run all experts as one grouped GEMM.");
  f.Choice("grouped_kernel", grouped_kernel, {"tall", "wide", "pingpong", "sm80", "timed"},
           "The grouped GEMM's variant. timed takes the fastest for each shape. All but sm80 need "
           "Hopper.");
  f.Add("cudnn", cudnn,
        "In bf16, run attention in cuDNN if it is causal, or has one length and no dropout.");
  f.Add("overlap", overlap,
        "Among GPUs, gather weights and share host numbers beside the kernels.");
  f.Add("nccl_multiprocessors", nccl_multiprocessors,
        "The multiprocessors that reductions may use beside the kernels, and that matmuls then "
        "leave free; 0 for no limit.")
      .Between(0, 64);
  f.Add("graphs", graphs, "On one GPU, launch each phase of a training step as a CUDA graph.");
}

bool DeviceConfig::MayUseGpus() const {
  return kind == Kind::kCuda || (kind == Kind::kAuto && HasNvidiaDriver());
}

int64_t DeviceConfig::DefaultRanks() const { return MayUseGpus() ? std::max(1, GpuCount()) : 1; }

std::unique_ptr<Backend> DeviceConfig::NewBackend(int64_t local_rank) const {
  if (kind == Kind::kCuda) return LoadCudaBackend(local_rank, cuda);
  if (MayUseGpus()) {
    try {
      return LoadCudaBackend(local_rank, cuda);
    } catch (const Error& error) {
      if (local_rank > 0 && GpuCount() > 0) throw;  // The other ranks have a GPU.
      Warn("using the CPU: {}", error.what());
    }
  }
  return NewCpuBackend();
}

std::unique_ptr<Backend> DeviceConfig::NewDryRun() const {
  if (kind == Kind::kCuda) return NewDryRunBackend(Precision::kBf16, kCudaLogitChunkElements);
  const std::unique_ptr<Backend> real = NewBackend();
  return NewDryRunBackend(real->FastestPrecision(), real->LogitChunkElements(),
                          real->HasInt16Products());
}

// A run that began on a CPU can thus continue on a GPU, with the same tensors.
Precision DeviceConfig::PrecisionOn(const Backend& backend) const {
  const Precision wanted = PrecisionOr(backend.FastestPrecision());
  return wanted == Precision::kInt16 && !backend.HasInt16Products() ? Precision::kFp32 : wanted;
}

std::unique_ptr<Backend> NewBaselineFor(const Backend& checked) {
  std::unique_ptr<Backend> cpu = NewCpuBackend();
  return cpu->Description() == checked.Description() ? NewReferenceBackend() : std::move(cpu);
}

}  // namespace starmoe
