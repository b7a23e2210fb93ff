#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/cuda_module.h"
#include "engine/config/fields.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Where and in what precision to compute. Outside the back ends, only this file names devices.
struct DeviceConfig {
  enum class Kind { kAuto, kCpu, kCuda };
  enum class PrecisionChoice { kFp32, kBf16, kInt16, kAuto };  // As Precision, and one more.

  struct Cuda : CudaOptions {
    void Describe(Fields& f);
  };

  struct Fuse : Fusions {
    void Describe(Fields& f);
  };

  Kind kind = Kind::kAuto;
  PrecisionChoice precision = PrecisionChoice::kAuto;
  Cuda cuda;
  Fuse fuse;

  void Describe(Fields& f);

  bool MayUseGpus() const;

  // Returns the number of GPUs, or 1 on the CPU.
  int64_t DefaultRanks() const;

  // The local rank picks the GPU, unless the launcher has left this process only one to see.
  std::unique_ptr<Backend> NewBackend(int64_t local_rank = 0) const;

  // A dry run of that back end. A GPU that is asked for by name need not be present.
  std::unique_ptr<Backend> NewDryRun() const;

  bool ChoosesPrecision() const { return precision != PrecisionChoice::kAuto; }
  void Choose(Precision chosen) { precision = static_cast<PrecisionChoice>(chosen); }

  // The chosen precision, or else `otherwise`.
  Precision PrecisionOr(Precision otherwise) const {
    return ChoosesPrecision() ? static_cast<Precision>(precision) : otherwise;
  }

  // What a model computes in on this back end.
  Precision PrecisionOn(const Backend& backend) const;
};

// The fastest back end that shares no kernel with `checked`: the CPU's, or else the reference.
std::unique_ptr<Backend> NewBaselineFor(const Backend& checked);

}  // namespace starmoe
