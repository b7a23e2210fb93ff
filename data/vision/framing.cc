#include "data/vision/framing.h"

#include <algorithm>
#include <cmath>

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

Crop RandomCrop(int64_t width, int64_t height, double least_area, const Random& random) {
  constexpr double kMaxAspect = 4.0 / 3;
  // Ten tries, of four draws each.
  for (uint64_t draw = 0; draw < kCropDraws; draw += 4) {
    const double area = width * height * std::lerp(least_area, 1.0, random.Uniform(draw));
    const double aspect = std::pow(kMaxAspect, 2.0 * random.Uniform(draw + 1) - 1);
    const int64_t columns = std::llrint(std::sqrt(area * aspect));
    const int64_t rows = std::llrint(std::sqrt(area / aspect));
    if (columns < 1 || columns > width || rows < 1 || rows > height) continue;
    const int64_t left = random.Bits(draw + 2) % (width - columns + 1);
    const int64_t top = random.Bits(draw + 3) % (height - rows + 1);
    return {{left, columns}, {top, rows}};
  }
  // The largest central box of an allowed shape.
  const int64_t columns = std::min<int64_t>(width, std::llrint(height * kMaxAspect));
  const int64_t rows = std::min<int64_t>(height, std::llrint(width * kMaxAspect));
  return {{(width - columns) / 2, columns}, {(height - rows) / 2, rows}};
}

}  // namespace starmoe
