#pragma once

#include <memory>

#include "engine/backend/timeline.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// Each mark is a CUDA event on the device's stream. The device must outlive the timeline.
std::unique_ptr<Timeline> NewEventTimeline(Device& device);

}  // namespace starmoe::cuda
