#include "data/vision/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace starmoe {
namespace {

// A sum's 32 bits keep 8 for the value, one for its sign and one for the filter's overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kOne = 1 << kFractionBits;

uint8_t ToByte(int32_t sum) { return std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255); }

// The triangle, or Keys's cubic with a = -0.5.
double Response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The input pixels that each kept pixel of an axis mixes, and their fixed-point weights.
class Taps {
 public:
  Taps(const AxisResize& axis, Filter filter) {
    const double step = static_cast<double>(axis.crop.count) / axis.scaled;
    const double stretch = std::max(step, 1.0);  // This is the antialiasing.
    const double reach = (filter == Filter::kBilinear ? 1 : 2) * stretch;
    stride_ = static_cast<int64_t>(std::ceil(reach)) * 2 + 1;
    weights_.resize(axis.kept.count * stride_);
    std::vector<double> responses;
    for (int64_t pixel = 0; pixel < axis.kept.count; ++pixel) {
      const double centre = (axis.kept.first + pixel + 0.5) * step;
      const int64_t begin = std::max<int64_t>(std::floor(centre - reach + 0.5), 0);
      const int64_t end = std::min<int64_t>(std::floor(centre + reach + 0.5), axis.crop.count);
      responses.clear();
      for (int64_t input = begin; input < end; ++input) {
        responses.push_back(Response(filter, (input - centre + 0.5) * (1 / stretch)));
      }
      const double total = std::accumulate(responses.begin(), responses.end(), 0.0);
      std::ranges::transform(responses, &weights_[pixel * stride_], [total](double response) {
        return static_cast<int32_t>(std::lround(response / total * kOne));
      });
      inputs_.push_back({axis.crop.first + begin, end - begin});
    }
  }

  int64_t size() const { return std::ssize(inputs_); }
  int64_t first(int64_t pixel) const { return inputs_[pixel].first; }
  std::span<const int32_t> weights(int64_t pixel) const {
    return std::span(weights_).subspan(pixel * stride_, inputs_[pixel].count);
  }

  // The range of input pixels that any kept pixel mixes.
  Extent covered() const {
    return {first(0), inputs_.back().first + inputs_.back().count - first(0)};
  }

 private:
  int64_t stride_;
  std::vector<Extent> inputs_;
  std::vector<int32_t> weights_;  // [size, stride]
};

// Returns [rows.count, taps.size(), 3], from an image whose first column is number `origin`.
Image MixColumns(const Image& image, int64_t origin, const Taps& taps, Extent rows) {
  Image mixed{taps.size(), rows.count, std::vector<uint8_t>(rows.count * taps.size() * 3)};
  uint8_t* out = mixed.rgb.data();
  for (int64_t y = rows.first; y < rows.first + rows.count; ++y) {
    const uint8_t* const row = &image.rgb[y * image.width * 3];
    for (int64_t x = 0; x < mixed.width; ++x) {
      const uint8_t* in = row + (taps.first(x) - origin) * 3;
      int32_t red = 0, green = 0, blue = 0;
      for (const int32_t weight : taps.weights(x)) {
        red += *in++ * weight;
        green += *in++ * weight;
        blue += *in++ * weight;
      }
      *out++ = ToByte(red);
      *out++ = ToByte(green);
      *out++ = ToByte(blue);
    }
  }
  return mixed;
}

// Returns [taps.size(), columns.count, 3], from an image whose first row is number `origin`.
Image MixRows(const Image& image, int64_t origin, const Taps& taps, Extent columns) {
  const int64_t values = columns.count * 3;
  Image mixed{columns.count, taps.size(), std::vector<uint8_t>(taps.size() * values)};
  std::vector<int32_t> row(values);
  int32_t* const sums = row.data();
  for (int64_t y = 0; y < mixed.height; ++y) {
    std::ranges::fill(row, 0);
    int64_t input = taps.first(y) - origin;
    for (const int32_t weight : taps.weights(y)) {
      const uint8_t* const in = &image.rgb[(input++ * image.width + columns.first) * 3];
#pragma omp simd
      for (int64_t i = 0; i < values; ++i) sums[i] += in[i] * weight;
    }
    uint8_t* const out = &mixed.rgb[y * values];
#pragma omp simd
    for (int64_t i = 0; i < values; ++i) out[i] = ToByte(sums[i]);
  }
  return mixed;
}

}  // namespace

Image Resize(const Image& image, const AxisResize& columns, const AxisResize& rows, Filter filter) {
  const Taps across(columns, filter), down(rows, filter);
  // Each pass rounds to bytes, so their order shows. This is how Pillow 13 picks it.
  const int64_t columns_lost = columns.crop.count - columns.scaled;
  if (rows.crop.count - rows.scaled > std::max<int64_t>(2 * columns_lost, 0)) {
    const Extent needed = across.covered();
    return MixColumns(MixRows(image, 0, down, needed), needed.first, across, {0, down.size()});
  }
  const Extent needed = down.covered();
  return MixRows(MixColumns(image, 0, across, needed), needed.first, down, {0, across.size()});
}

}  // namespace starmoe
