#pragma once

#include <vector>

#include "engine/backend/cuda_module.h"
#include "engine/cuda/grouped.h"

namespace starmoe::cuda {

// The variants that this build has for the device, or only the one that is `wanted`.
std::vector<NamedGroupedKernel> CutlassKernels(const Device& device, GroupedVariant wanted);

// Each of these is compiled apart, as one takes up to a minute and gigabytes. They return null or
// else what went wrong, since nvcc cannot compile fmt's checked strings.
template <GroupedVariant kVariant, GroupedPass kPass>
const char* LaunchCutlass(Device& device, const GroupedLaunch& launch);

// CUTLASS's tuples hold only their run-time members, so a table's plain arrays serve as they are.
template <typename Target, typename Entry>
void Point(Target*& target, Entry* array) {
  static_assert(sizeof(Target) == sizeof(Entry));
  void* const untyped = array;  // A cast would have to spell out the const of each pointer within.
  target = static_cast<Target*>(untyped);
}

}  // namespace starmoe::cuda
