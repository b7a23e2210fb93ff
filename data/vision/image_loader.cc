#include "data/vision/image_loader.h"

#include "data/vision/workers.h"
#include "engine/base/error.h"

namespace starmoe {

void PackPixels(const Image& image, std::span<int32_t> pixels) {
  const uint8_t* rgb = image.rgb.data();
  for (int32_t& pixel : pixels) {
    pixel = rgb[0] | rgb[1] << 8 | rgb[2] << 16;
    rgb += 3;
  }
}

std::vector<int32_t> LoadPixels(const ImageSet& set, std::span<const ImageDraw> draws,
                                const ImageOptions& options) {
  const int64_t area = options.framing.size * options.framing.size;
  std::vector<int32_t> pixels(draws.size() * area);
  ShareAmongWorkers(std::ssize(draws), options.workers, [&](int64_t index) {
    const ImageDraw& draw = draws[index];
    STARMOE_CHECK(draw.image >= 0 && draw.image < std::ssize(set.images), "{}", draw.image);
    const Image photo = ReadImage(set.folder / set.images[draw.image].file);
    const Image square = options.augmentation
                             ? Augment(photo, options.framing, *options.augmentation,
                                       Random(options.seed, "augmentation", draw.position))
                             : Frame(photo, options.framing);
    PackPixels(square, std::span(pixels).subspan(index * area, area));
  });
  return pixels;
}

}  // namespace starmoe
