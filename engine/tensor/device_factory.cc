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
  f.Choice("precision", precision, {"auto", "fp32", "bf16"},
           "The type of activations and weights; bf16 keeps fp32 master weights. auto takes bf16 "
           "if the hardware multiplies it faster.")
      .Affects(Impact::kResult);
  f.Section("cuda", cuda).Affects(Impact::kInvocation);
}

void DeviceConfig::Cuda::Describe(Fields& f) {
  f.Add("cutlass", cutlass, "On Hopper in bf16, run all experts as one grouped GEMM.");
  f.Add("cudnn", cudnn, "In bf16, run causal attention in cuDNN.");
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
  if (kind == Kind::kCuda) return NewDryRunBackend(/*native_bf16=*/true, kCudaLogitChunkElements);
  const std::unique_ptr<Backend> real = NewBackend();
  return NewDryRunBackend(real->HasNativeBf16(), real->LogitChunkElements());
}

DType DeviceConfig::ComputeType(const Backend& backend) const {
  const bool bf16 =
      precision == Precision::kAuto ? backend.HasNativeBf16() : precision == Precision::kBf16;
  return bf16 ? DType::kBF16 : DType::kF32;
}

std::unique_ptr<Backend> NewBaselineFor(const Backend& checked) {
  std::unique_ptr<Backend> cpu = NewCpuBackend();
  return cpu->Description() == checked.Description() ? NewReferenceBackend() : std::move(cpu);
}

}  // namespace starmoe
