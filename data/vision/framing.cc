#include "data/vision/framing.h"

#include <algorithm>
#include <cmath>

#include "data/vision/random_crop.h"
#include "data/vision/resize.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

// An odd margin's half goes to the even neighbour, as Python's round takes it in torchvision.
AxisResize KeepCentre(int64_t length, int64_t scaled, int64_t size) {
  return {{0, length}, scaled, {std::llrint((scaled - size) / 2.0), size}};
}

Image CropAtRandom(const Image& image, const Framing& framing, double least_area,
                   const Random& random) {
  const Crop crop = RandomCrop(image.width, image.height, least_area, random);
  const int64_t size = framing.size;
  return Resize(image, {crop.columns, size, {0, size}}, {crop.rows, size, {0, size}},
                framing.filter);
}

void Mirror(Image& image) {
  for (int64_t y = 0; y < image.height; ++y) {
    uint8_t* left = &image.rgb[y * image.width * 3];
    for (uint8_t* right = left + (image.width - 1) * 3; left < right; left += 3, right -= 3) {
      std::swap_ranges(left, left + 3, right);
    }
  }
}

}  // namespace

Image Frame(const Image& image, const Framing& framing) {
  const auto [size, resize, keep_aspect, filter] = framing;
  STARMOE_CHECK(size > 0 && (resize == 0 || resize >= size), "{} and {}", size, resize);
  int64_t width = std::max(resize, size), height = width;
  if (keep_aspect && resize != 0) {
    const int64_t shorter = std::min(image.width, image.height);
    width = resize * image.width / shorter;
    height = resize * image.height / shorter;
  }
  if (width == size && height == size && image.width == size && image.height == size) return image;
  return Resize(image, KeepCentre(image.width, width, size), KeepCentre(image.height, height, size),
                filter);
}

Image Augment(const Image& image, const Framing& framing, const Augmentation& augmentation,
              const Random& random) {
  Image result = augmentation.least_area < 1
                     ? CropAtRandom(image, framing, augmentation.least_area, random)
                     : Frame(image, framing);
  if (augmentation.flip && random.Uniform(kCropDraws) < 0.5F) Mirror(result);
  return result;
}

}  // namespace starmoe
