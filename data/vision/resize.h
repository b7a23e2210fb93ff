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

// Every bit is that of Pillow's crop, resize and crop, but only what is kept is computed.
Image Resize(const Image& image, const AxisResize& columns, const AxisResize& rows, Filter filter);

}  // namespace starmoe
