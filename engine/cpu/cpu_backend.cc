#include "engine/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "engine/cpu/gloo.h"
#include "engine/cpu/host_memory.h"
#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/library_matmul.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/processor.h"

namespace starmoe {
namespace cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    kernels_ = {NewGemmKernels(Products::kExact),
                NewAttentionKernels(),
                NewRecurrenceKernels(),
                NewNormKernels(),
                NewElementwiseKernels(),
                NewEncoderKernels(),
                NewRoutingKernels(),
                NewGateKernels(),
                NewLossKernels(),
                NewOptimizerKernels(),
                NewGemmKernels(Products::kInt16)};
  }

  std::string Description() const override {
    return fmt::format("CPU, {} thread{}, {}", ThreadCount(), ThreadCount() == 1 ? "" : "s",
                       instruction_set_);
  }

  Precision FastestPrecision() const override {
    if (HasAmx() || HasFastBf16Dot()) return Precision::kBf16;
    return HasFastInt16() ? Precision::kInt16 : Precision::kFp32;
  }

  int64_t AvailableBytes() const override { return AvailableHostBytes() / local_ranks_; }
  int64_t LogitChunkElements() const override { return ThreadCount() * (int64_t{2} << 20); }

  void* Allocate(int64_t bytes) override { return AllocateHost(bytes); }
  void Free(void* data, int64_t /*bytes*/) noexcept override { std::free(data); }

  void Upload(const void* host, void* device, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(device));
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(device), bytes, static_cast<std::byte*>(host));
  }
  void Synchronize() override {}

  void LibraryGemm(View a, View b, Transposed b_form, View c) override {
    WholeMatMul(a, b, b_form, c);
  }

  std::string Transport() const override { return "Gloo"; }

  std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) override {
    local_ranks_ = ranks.local_ranks;
    ShareCoresAmong(local_ranks_);
    return NewGlooCommunicator(ranks);
  }

 private:
  std::string instruction_set_ = LimitInstructionSets();
  int64_t local_ranks_ = 1;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> NewCpuBackend() { return std::make_unique<cpu::CpuBackend>(); }

}  // namespace starmoe
