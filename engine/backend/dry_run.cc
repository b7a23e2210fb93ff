#include "engine/backend/dry_run.h"

#include <algorithm>
#include <limits>

namespace starmoe {
namespace {

void Ignore(const auto&... /*arguments*/) {}

#define STARMOE_KERNEL_SET(Set) struct Idle##Set final : Set
#define STARMOE_KERNEL(Name, parameters, arguments, cost) \
  void Name parameters override { Ignore arguments; }
#include "engine/backend/kernel_list.h"

class DryRunBackend final : public Backend {
 public:
  DryRunBackend(Precision fastest, int64_t logit_chunk_elements, bool has_int16)
      : fastest_(fastest), chunk_(logit_chunk_elements) {
    kernels_ = {
        std::make_unique<IdleGemmKernels>(),        std::make_unique<IdleAttentionKernels>(),
        std::make_unique<IdleRecurrenceKernels>(),  std::make_unique<IdleNormKernels>(),
        std::make_unique<IdleElementwiseKernels>(), std::make_unique<IdleEncoderKernels>(),
        std::make_unique<IdleRoutingKernels>(),     std::make_unique<IdleGateKernels>(),
        std::make_unique<IdleLossKernels>(),        std::make_unique<IdleOptimizerKernels>()};
    if (has_int16) kernels_.int16_gemm = std::make_unique<IdleGemmKernels>();
  }

  std::string Description() const override { return "dry run"; }
  Precision FastestPrecision() const override { return fastest_; }
  int64_t AvailableBytes() const override { return std::numeric_limits<int64_t>::max(); }
  int64_t LogitChunkElements() const override { return chunk_; }

  void* Allocate(int64_t) override { return &nowhere_; }
  void Free(void*, int64_t) noexcept override {}
  void Upload(const void*, void*, int64_t) override {}
  void Download(const void*, void* host, int64_t bytes) override {
    std::fill_n(static_cast<std::byte*>(host), bytes, std::byte{0});
  }
  void Synchronize() override {}

 private:
  Precision fastest_;
  int64_t chunk_;
  std::byte nowhere_{};
};

}  // namespace

std::unique_ptr<Backend> NewDryRunBackend(Precision fastest, int64_t logit_chunk_elements,
                                          bool has_int16) {
  return std::make_unique<DryRunBackend>(fastest, logit_chunk_elements, has_int16);
}

}  // namespace starmoe
