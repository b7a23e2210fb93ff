#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/vision/framing.h"
#include "data/vision/image_set.h"

namespace starmoe {

struct ImageDraw {
  int64_t image;     // In the set.
  int64_t position;  // In the run. With the seed, it decides the augmentation.
};

struct ImageOptions {
  Framing framing;
  std::optional<Augmentation> augmentation;
  uint64_t seed = 0;
  int64_t workers = 1;  // Threads, which do not change the result.
};

// [draws, size, size], with red in the lowest byte, then green and blue. Rejects a broken image.
std::vector<int32_t> LoadPixels(const ImageSet& set, std::span<const ImageDraw> draws,
                                const ImageOptions& options);

}  // namespace starmoe
