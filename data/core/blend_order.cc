#include "data/core/blend_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/random.h"

namespace starmoe {

std::vector<int64_t> WholeWeights(const std::vector<double>& weights) {
  const double largest = std::ranges::max(weights);
  double total = 0;
  for (const double weight : weights) total += weight / largest;  // Scaling avoids overflow.
  std::vector<int64_t> parts;
  parts.reserve(weights.size());
  for (const double weight : weights) {
    STARMOE_CHECK(weight > 0 && std::isfinite(weight));
    parts.push_back(std::max<int64_t>(1, std::llround(weight / largest / total * 1e12)));
  }
  return parts;
}

BlendOrder::BlendOrder(std::vector<int64_t> samples, const std::vector<double>& weights,
                       bool shuffle, uint64_t seed)
    : samples_(std::move(samples)), shuffle_(shuffle), seed_(seed) {
  STARMOE_CHECK(!samples_.empty() && samples_.size() == weights.size());
  const Random seeds(seed, "blend_seeds");
  for (const int64_t weight : WholeWeights(weights)) {
    const size_t corpus = orders_.size();
    orders_.emplace_back(samples_[corpus], shuffle, corpus == 0 ? seed : seeds.Bits(corpus));
    weight_before_.push_back(weight_before_.back() + weight);
  }
}

int64_t BlendOrder::LeftCount(size_t first, size_t middle, size_t last, int64_t positions) const {
  const auto left = static_cast<__uint128_t>(weight_before_[middle] - weight_before_[first]);
  const uint64_t both = weight_before_[last] - weight_before_[first];
  const uint64_t phase = shuffle_ ? Random(seed_, "blend_phase").Bits(middle) % both : both / 2;
  return static_cast<int64_t>((left * positions + phase) / both);
}

BlendOrder::Draw BlendOrder::At(int64_t position) const {
  STARMOE_CHECK(position >= 0);
  size_t first = 0, last = orders_.size();
  while (last - first > 1) {
    const size_t middle = std::midpoint(first, last);
    const int64_t left = LeftCount(first, middle, last, position);
    const bool goes_left = LeftCount(first, middle, last, position + 1) > left;
    position = goes_left ? left : position - left;
    (goes_left ? last : first) = middle;
  }
  return {first, orders_[first].At(position)};
}

int64_t BlendOrder::Count(size_t corpus, int64_t positions) const {
  for (size_t first = 0, last = orders_.size(); last - first > 1;) {
    const size_t middle = std::midpoint(first, last);
    const int64_t left = LeftCount(first, middle, last, positions);
    positions = corpus < middle ? left : positions - left;
    (corpus < middle ? last : first) = middle;
  }
  return positions;
}

int64_t BlendOrder::Epoch() const {
  int64_t epoch = std::reduce(samples_.begin(), samples_.end());
  for (size_t corpus = 0; corpus < samples_.size(); ++corpus) {
    // Bisects for the most positions that do not overdraw this corpus.
    for (int64_t fits = 0; fits < epoch;) {
      const int64_t middle = std::midpoint(epoch, fits);
      if (Count(corpus, middle) <= samples_[corpus]) {
        fits = middle;
      } else {
        epoch = middle - 1;
      }
    }
  }
  return epoch;
}

}  // namespace starmoe
