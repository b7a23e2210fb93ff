#pragma once

#include <span>

#include "engine/cuda/device.h"

namespace starmoe::cuda {

// The size of the buffers x and y below.
inline constexpr int kPlantedFloats = 256;

// A small program that is right, or with `planted` has one fault. `x` starts as zeros; `y` has not
// been written.
struct PlantedBug {
  const char* name;
  const char* finding;  // A regular expression.
  void (*run)(Device& device, float* x, float* y, bool planted);
};

std::span<const PlantedBug> PlantedBugs();

}  // namespace starmoe::cuda
