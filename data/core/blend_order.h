#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "data/core/sample_order.h"

namespace starmoe {

// Positive weights as whole parts in 10^12, so that 7 : 3 and 0.7 : 0.3 are exactly one blend.
std::vector<int64_t> WholeWeights(const std::vector<double>& weights);

// Which corpus, and which of its samples, a run draws at each position. Each corpus follows a
// SampleOrder of its own, and a lone corpus the one of `seed`.
//
// The corpora are halved again and again, and each halving deals its positions out as a line is
// drawn on pixels. So nothing is stored for a position, and in any window of positions a corpus's
// count differs from its share by less than log2(corpora), rounded up.
class BlendOrder {
 public:
  struct Draw {
    size_t corpus;
    int64_t sample;
  };

  BlendOrder(std::vector<int64_t> samples, const std::vector<double>& weights, bool shuffle,
             uint64_t seed);

  Draw At(int64_t position) const;

  // How many of the first `positions` fall to a corpus.
  int64_t Count(size_t corpus, int64_t positions) const;

  // How many positions pass before any sample comes a second time.
  int64_t Epoch() const;

 private:
  // Deals `positions` to the corpora [first, last), and counts those that fall before `middle`.
  int64_t LeftCount(size_t first, size_t middle, size_t last, int64_t positions) const;

  std::vector<int64_t> samples_;
  std::vector<SampleOrder> orders_;
  std::vector<int64_t> weight_before_ = {0};
  bool shuffle_;
  uint64_t seed_;
};

}  // namespace starmoe
