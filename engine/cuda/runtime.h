#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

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

}  // namespace starmoe::cuda
