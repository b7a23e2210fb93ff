#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/random.h"

namespace starmoe::geometry {

// A random permutation of 0 to count - 1.
std::vector<int32_t> RandomOrder(int64_t count, const Random& random);

// Bases are fitted on four fifths of the sources, and everything else is measured on the rest.
class SourceSplit {
 public:
  SourceSplit(int64_t sources, uint64_t seed);

  const std::vector<int64_t>& measured() const { return measured_; }  // Ascending.

  // A source's index in measured(); negative for a source that is fitted.
  int64_t PlaceOf(int64_t source) const { return place_[source]; }

 private:
  std::vector<int64_t> measured_, place_;
};

// Picks about `budget` of `all` tokens to keep. It needs no memory.
class Thinning {
 public:
  Thinning(int64_t all, int64_t budget, uint64_t seed)
      : random_(seed, "probes/thinning"),
        all_(all),
        share_(static_cast<double>(budget) / static_cast<double>(all)) {}

  bool Keeps(int64_t token) const { return random_.Uniform(token) < share_; }
  int64_t Kept() const;

 private:
  Random random_;
  int64_t all_;
  double share_;
};

}  // namespace starmoe::geometry
