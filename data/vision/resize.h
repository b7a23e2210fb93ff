#pragma once

#include <cstdint>

#include "data/vision/image.h"

namespace starmoe {

enum class Filter { kBilinear, kBicubic };

// A run of columns or of rows.
struct Extent {
  int64_t first, count;
};

// What happens along one axis: `crop` is cut out and scaled to `scaled` pixels, and of those
// `kept` is cut out.
struct AxisResize {
  Extent crop;
  int64_t scaled;
  Extent kept;
};

// Matches Pillow's crop, resize and crop bit for bit, but computes only what is kept.
Image Resize(const Image& image, const AxisResize& columns, const AxisResize& rows, Filter filter);

}  // namespace starmoe
