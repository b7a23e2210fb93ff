#include "routing/geometry/sampling.h"

#include <algorithm>
#include <numeric>

namespace starmoe::geometry {

std::vector<int32_t> RandomOrder(int64_t count, const Random& random) {
  std::vector<uint64_t> bits(count);
  for (int64_t i = 0; i < count; ++i) bits[i] = random.Bits(i);
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return bits[i]; });
  return order;
}

SourceSplit::SourceSplit(int64_t sources, uint64_t seed) : place_(sources, -1) {
  const int64_t count = sources < 2 ? 0 : std::max<int64_t>(1, (sources + 2) / 5);
  const std::vector<int32_t> order = RandomOrder(sources, Random(seed, "probes/split"));
  measured_.assign(order.begin(), order.begin() + count);
  std::ranges::sort(measured_);
  for (int64_t place = 0; place < count; ++place) place_[measured_[place]] = place;
}

int64_t Thinning::Kept() const {
  int64_t kept = 0;
  for (int64_t token = 0; token < all_; ++token) kept += Keeps(token) ? 1 : 0;
  return kept;
}

}  // namespace starmoe::geometry
