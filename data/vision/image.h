#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

struct Image {
  int64_t width = 0, height = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// Decodes an image by its content, whatever its name, as Pillow's exif_transpose and convert("RGB")
// do. Rejects a broken file.
Image ReadImage(const Path& file);

}  // namespace starmoe
