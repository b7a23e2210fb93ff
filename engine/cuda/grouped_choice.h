#pragma once

#include <array>
#include <map>
#include <vector>

#include "engine/cuda/grouped.h"

namespace starmoe::cuda {

// Picks a grouped kernel for each call. Every kernel must first match `plain` in a trial. The rest
// are then timed on the first call of each shape, with its own operands.
class GroupedChoice {
 public:
  GroupedChoice(Device& device, std::vector<NamedGroupedKernel> kernels, GroupedMatMul plain)
      : device_(device), kernels_(std::move(kernels)), plain_(std::move(plain)) {}

  bool has_kernels() const { return !kernels_.empty(); }

  // Returns null if no kernel has passed. It may overwrite the output of a call that replaces it.
  const NamedGroupedKernel* For(const GroupedCall& call);

 private:
  void DropThoseThatFailTheTrial();
  size_t Fastest(const GroupedCall& call) const;

  Device& device_;
  std::vector<NamedGroupedKernel> kernels_;
  GroupedMatMul plain_;
  bool tried_ = false;
  std::map<std::array<int64_t, 5>, size_t> fastest_;
};

}  // namespace starmoe::cuda
