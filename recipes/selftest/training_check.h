#pragma once

#include "engine/selftest/selftest.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Trains a tiny STAR model for a few steps on `device` and on the reference back end, and compares
// each step's losses and gradient norm. It uses every kind of layer, accumulation and recompute.
CaseResult CheckTraining(Device& device, DType compute_type);

}  // namespace starmoe
