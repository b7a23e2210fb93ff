#pragma once

#include <cstdint>

#include "data/vision/resize.h"
#include "engine/base/random.h"

namespace starmoe {

// How a photo becomes a square: it is resized, and its centre is cut out.
struct Framing {
  int64_t size;
  int64_t resize;    // At least `size`; or 0 to leave an image that is already `size` as it is.
  bool keep_aspect;  // Then `resize` is for the shorter side, and otherwise for both.
  Filter filter;
};

// The random crop and flip that replace the framing in training.
struct Augmentation {
  double least_area = 0.08;  // A crop's least share of the area; 1 for the usual framing.
  bool flip = true;
};

Image Frame(const Image& image, const Framing& framing);

// Crops and flips an image. All of its randomness comes from `random`.
Image Augment(const Image& image, const Framing& framing, const Augmentation& augmentation,
              const Random& random);

struct Crop {
  Extent columns, rows;
};

// Draws a box as torchvision's RandomResizedCrop does, using the draws below kCropDraws.
Crop RandomCrop(int64_t width, int64_t height, double least_area, const Random& random);

inline constexpr uint64_t kCropDraws = 40;

}  // namespace starmoe
