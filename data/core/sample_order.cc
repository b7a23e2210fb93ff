#include "data/core/sample_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/random.h"

namespace starmoe {
namespace {

constexpr uint64_t kRounds = 8;
constexpr int kMinHalfBits = 3;  // Narrower networks favour some permutations.

// A Feistel network: a permutation of the numbers of 2 * half_bits bits.
uint64_t Permute(uint64_t value, int half_bits, const Random& random) {
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = value >> half_bits;
  uint64_t right = value & mask;
  for (uint64_t round = 0; round < kRounds; ++round) {
    left = std::exchange(right, left ^ (random.Bits(right * kRounds + round) & mask));
  }
  return left << half_bits | right;
}

}  // namespace

SampleOrder::SampleOrder(int64_t samples, bool shuffle, uint64_t seed)
    : samples_(samples), shuffle_(shuffle), seed_(seed) {
  STARMOE_CHECK(samples > 0);
}

int64_t SampleOrder::At(int64_t position) const {
  STARMOE_CHECK(position >= 0);
  if (!shuffle_) return position % samples_;
  const Random random(seed_, "sample_order", position / samples_);
  const uint64_t last = samples_ - 1;
  const int half_bits = std::max<int>(kMinHalfBits, (std::bit_width(last) + 1) / 2);
  // Following a cycle until it returns to the range restricts the permutation to that range.
  uint64_t sample = position % samples_;
  do {
    sample = Permute(sample, half_bits, random);
  } while (sample > last);
  return static_cast<int64_t>(sample);
}

}  // namespace starmoe
