#include "data/vision/random_crop.h"

#include <algorithm>
#include <cmath>

namespace starmoe {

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
