#pragma once

#include <cstdint>

#include "data/vision/resize.h"
#include "engine/base/random.h"

namespace starmoe {

struct Crop {
  Extent columns, rows;
};

// Distributed as the box of torchvision's RandomResizedCrop. It takes draws below kCropDraws.
Crop RandomCrop(int64_t width, int64_t height, double least_area, const Random& random);

inline constexpr uint64_t kCropDraws = 40;

}  // namespace starmoe
