#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

struct Image {
  int64_t width = 0, height = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// By content, whatever its name, and as Pillow's exif_transpose and convert("RGB") give it. Rejects
// a broken file.
Image ReadImage(const Path& file);

}  // namespace starmoe
