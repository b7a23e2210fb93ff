#include "recipes/study/matching.h"

#include <algorithm>
#include <cstdlib>

#include "engine/base/error.h"

namespace starmoe {
namespace {

constexpr double kMostMismatch = 0.003;

}  // namespace

SizeMismatch Mismatch(const Footprint& a, const Footprint& b) {
  const auto share = [](int64_t x, int64_t y) {
    return static_cast<double>(std::abs(x - y)) / static_cast<double>(std::min(x, y));
  };
  return {share(a.total_parameters, b.total_parameters),
          share(a.flops_per_token, b.flops_per_token)};
}

void CheckMatched(const Arm& first, const Arm& other) {
  const Footprint a = MeasureFootprint(first.recipe), b = MeasureFootprint(other.recipe);
  const auto [parameters, flops] = Mismatch(a, b);
  if (std::max(parameters, flops) <= kMostMismatch) return;
  Reject(
      "{} and {} are declared as matched, but differ by more than {:.1f}%: {} against {} "
      "parameters ({:.2f}%), and {} against {} FLOPs for each token ({:.2f}%)",
      first.name, other.name, 100 * kMostMismatch, a.total_parameters, b.total_parameters,
      100 * parameters, a.flops_per_token, b.flops_per_token, 100 * flops);
}

}  // namespace starmoe
