#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/cuda_module.h"
#include "engine/config/fields.h"

namespace starmoe {

// Where and in what precision to compute. Outside the back ends, only this file names devices.
struct DeviceConfig {
  enum class Kind { kAuto, kCpu, kCuda };
  enum class Precision { kAuto, kFp32, kBf16 };

  struct Cuda : CudaOptions {
    void Describe(Fields& f);
  };

  Kind kind = Kind::kAuto;
  Precision precision = Precision::kAuto;
  Cuda cuda;

  void Describe(Fields& f);

  bool MayUseGpus() const;

  // Returns the number of GPUs, or 1 on the CPU.
  int64_t DefaultRanks() const;

  // The local rank picks the GPU, unless the launcher has left this process only one to see.
  std::unique_ptr<Backend> NewBackend(int64_t local_rank = 0) const;

  // A dry run of that back end. A GPU that is asked for by name need not be present.
  std::unique_ptr<Backend> NewDryRun() const;

  DType ComputeType(const Backend& backend) const;

  // Replaces `auto` by what it means on this back end, for the record.
  void SettlePrecision(const Backend& backend) {
    precision = ComputeType(backend) == DType::kBF16 ? Precision::kBf16 : Precision::kFp32;
  }
};

// The fastest back end that shares no kernel with `checked`: the CPU's, or else the reference.
std::unique_ptr<Backend> NewBaselineFor(const Backend& checked);

}  // namespace starmoe
