#pragma once

#include <span>

#include "engine/selftest/selftest.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Each span holds the loss, auxiliary loss and gradient norm of one step after another.
CaseResult CompareTrajectories(std::span<const double> actual, std::span<const double> expected,
                               Precision precision);

// Trains a tiny STAR model for a few steps on `device` and on the reference back end, and compares
// each step's losses and gradient norm. It uses every kind of layer, accumulation and recompute.
CaseResult CheckTraining(Device& device, Precision precision);

}  // namespace starmoe
