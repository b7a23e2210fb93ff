#include "engine/tensor/device_factory.h"

#include <dlfcn.h>

#include "engine/backend/cuda_module.h"
#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cpu/cpu_backend.h"

namespace starmoe {
namespace {

// The module is never unloaded: its back end and its exceptions point into it.
std::unique_ptr<Backend> LoadCudaBackend() {
  void* module = dlopen(kCudaModuleFile, RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, kCudaModuleEntry) : nullptr;
  if (entry == nullptr) {
    Reject("the CUDA back end cannot be loaded ({}); it is built when CMake finds a CUDA toolkit",
           dlerror());
  }
  return std::unique_ptr<Backend>(reinterpret_cast<decltype(&StarmoeNewCudaBackend)>(entry)(0));
}

// Asked first, to spare machines without a GPU the loading of NVIDIA's libraries.
bool HasNvidiaDriver() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr; }

}  // namespace

void DeviceConfig::Describe(Fields& f) {
  f.Choice("device", kind, {"auto", "cpu", "cuda"}, "Auto takes a GPU if there is one.");
  f.Choice("precision", precision, {"auto", "fp32", "bf16"},
           "Auto takes bf16 if the hardware multiplies it.");
}

std::unique_ptr<Backend> DeviceConfig::NewBackend() const {
  if (kind == Kind::kCuda) return LoadCudaBackend();
  if (kind == Kind::kAuto && HasNvidiaDriver()) {
    try {
      return LoadCudaBackend();
    } catch (const Error& error) {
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

}  // namespace starmoe
