#pragma once

#include "engine/cuda/grouped.h"

namespace starmoe::cuda {

// A GroupedKernel for compute capability 9.0 alone.
void CutlassGroupedGemm(Device& device, const GroupedLaunch& launch);

// Each pass is compiled in a file of its own, as one takes a minute and gigabytes. They return
// null or else what went wrong, since nvcc cannot compile fmt's checked strings.
template <GroupedPass kPass>
const char* LaunchCutlass(Device& device, const GroupedLaunch& launch);

}  // namespace starmoe::cuda
