#include "engine/reference/reference_backend.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <new>
#include <string>

#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend() {
    kernels_ = {NewGemmKernels(),     NewAttentionKernels(),   NewRecurrenceKernels(),
                NewNormKernels(),     NewElementwiseKernels(), NewEncoderKernels(),
                NewRoutingKernels(),  NewGateKernels(),        NewLossKernels(),
                NewOptimizerKernels()};
  }

 private:
  std::string Description() const override { return "reference, double precision"; }
  Precision FastestPrecision() const override { return Precision::kFp32; }
  int64_t AvailableBytes() const override { return std::numeric_limits<int64_t>::max(); }
  int64_t LogitChunkElements() const override { return 1 << 16; }

  void* Allocate(int64_t bytes) override { return operator new(bytes, kAlignment, std::nothrow); }
  void Free(void* data, int64_t /*bytes*/) noexcept override { operator delete(data, kAlignment); }

  void Upload(const void* host, void* device, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(device));
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(device), bytes, static_cast<std::byte*>(host));
  }
  void Synchronize() override {}

  static constexpr std::align_val_t kAlignment{256};
};

}  // namespace
}  // namespace starmoe::reference

namespace starmoe {

std::unique_ptr<Backend> NewReferenceBackend() {
  return std::make_unique<reference::ReferenceBackend>();
}

}  // namespace starmoe
