#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/vision/framing.h"
#include "data/vision/image_set.h"

namespace starmoe {

// Writes an image's pixels as a model reads them: red in the lowest byte, then green and blue.
void PackPixels(const Image& image, std::span<int32_t> pixels);

struct ImageDraw {
  int64_t image;     // The image's index in the set.
  int64_t position;  // The draw's place in the run, which with the seed decides the augmentation.
};

struct ImageOptions {
  Framing framing;
  std::optional<Augmentation> augmentation;
  uint64_t seed = 0;
  int64_t workers = 1;  // Threads, which do not change the result.
};

// Loads [draws, size, size] pixels, packed as RGB from the lowest byte. Rejects a broken image.
std::vector<int32_t> LoadPixels(const ImageSet& set, std::span<const ImageDraw> draws,
                                const ImageOptions& options);

}  // namespace starmoe
