#pragma once

#include <functional>

#include "engine/tensor/device.h"

namespace starmoe {

// Runs `work` as each of several data-parallel ranks, on threads of this process and the reference
// back end. They can sum and gather. Rethrows the first failure, such as collectives that differ.
void RunOnThreadRanks(int64_t ranks, const std::function<void(Device&)>& work);

}  // namespace starmoe
