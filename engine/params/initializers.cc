#include "engine/params/initializers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/base/error.h"

namespace starmoe {
namespace {

// Gram-Schmidt on Gaussian rows is uniform over the orthogonal matrices.
void DrawDirections(const Random& random, int64_t width, bool orthogonal, std::span<float> values) {
  std::vector<double> row(width);
  for (int64_t first = 0; first < std::ssize(values); first += width) {
    for (int64_t i = 0; i < width; ++i) row[i] = random.Normal(first + i);
    for (int64_t earlier = 0; orthogonal && earlier < first; earlier += width) {
      const double along = std::inner_product(row.begin(), row.end(), &values[earlier], 0.0);
      for (int64_t i = 0; i < width; ++i) row[i] -= along * values[earlier + i];
    }
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (int64_t i = 0; i < width; ++i) values[first + i] = static_cast<float>(row[i] / length);
  }
}

}  // namespace

Initializer Constant(float value) {
  return [value](const Random&, const Shape&, std::span<float> values) {
    std::ranges::fill(values, value);
  };
}

Initializer Normal(double deviation) {
  if (deviation == 0) return Constant(0);
  return [deviation](const Random& random, const Shape&, std::span<float> values) {
    const int64_t count = std::ssize(values);
#pragma omp parallel for if (count > 4096)
    for (int64_t i = 0; i < count; ++i)
      values[i] = static_cast<float>(deviation * random.Normal(i));
  };
}

Initializer UnitRows() {
  return [](const Random& random, const Shape& shape, std::span<float> values) {
    DrawDirections(random, shape.back(), /*orthogonal=*/false, values);
  };
}

Initializer OrthonormalRows() {
  return [](const Random& random, const Shape& shape, std::span<float> values) {
    STARMOE_CHECK(shape.size() == 2 && shape[0] <= shape[1], "the rows of {} cannot be orthogonal",
                  ToString(shape));
    DrawDirections(random, shape.back(), /*orthogonal=*/true, values);
  };
}

}  // namespace starmoe
