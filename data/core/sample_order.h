#pragma once

#include <cstdint>

namespace starmoe {

// Which sample a run draws at each position. Positions count from the start of the run, over the
// ends of epochs, and each epoch has its own permutation. Nothing is stored, so the position is
// all that a resumed run needs.
class SampleOrder {
 public:
  SampleOrder(int64_t samples, bool shuffle, uint64_t seed);

  int64_t At(int64_t position) const;

 private:
  int64_t samples_;
  bool shuffle_;
  uint64_t seed_;
};

}  // namespace starmoe
