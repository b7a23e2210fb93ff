#pragma once

// Quantiles of a router's merits, from counts that add up over micro-batches and ranks.

#include "engine/params/parameters.h"

namespace starmoe {

// [C,B]: for each column of merits[T,C], how many lie above each of B levels. The levels are 0.008
// apart near 0, 0.1 apart near ±5, and span all numbers.
Tensor CountsAboveLevels(const Tensor& merits);

// [1,C]: the merit above which `count` of them lie, which must be more than 0.
Tensor CutoffFor(const Tensor& counts, const Tensor& count);

// A moving average of such counts for each token. Unlike a stored cut-off, it serves any k.
class RunningCounts {
 public:
  RunningCounts(int64_t columns, double decay, const Scope& scope);

  Tensor Cutoff(const Tensor& per_token) const { return CutoffFor(counts_, per_token); }

  // 1 where the merits are above that cut-off. A column with no counts yet gives `at_first`.
  Tensor Passing(const Tensor& merits, const Tensor& per_token, const Tensor& at_first) const;

  void Update(const Tensor& counts_per_token);
  void Replace(const Tensor& counts_per_token);

 private:
  double decay_;
  Tensor counts_;  // [C,B]
  Tensor mass_;    // [1]: 1 - decay^updates, which frees the average from its start.
};

}  // namespace starmoe
