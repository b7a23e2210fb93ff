#include "routing/routers/cutoffs.h"

#include "engine/ops/gates.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

// A merit m lies at the level (1 + m / (kKnee + |m|)) * kLevels / 2.
constexpr int64_t kLevels = 512;
constexpr double kKnee = 2, kMiddle = kLevels / 2.0;

}  // namespace

Tensor CountsAboveLevels(const Tensor& merits) {
  return CountAbove(kMiddle * (1 + merits / (kKnee + Abs(merits))), kLevels);
}

// This adds up how much of each gap between levels lies below the cut-off. Many levels in a row may
// have exactly the wanted count. The slack makes each of their gaps count half, where rounding
// would otherwise decide between all and none.
Tensor CutoffFor(const Tensor& counts, const Tensor& count) {
  const Tensor lower = SliceColumns(counts, 0, kLevels - 1),
               upper = SliceColumns(counts, 1, kLevels - 1);
  const Tensor slack = 1e-4 * count;
  const Tensor below = (lower - count + slack) / (lower - upper + 2 * slack);
  const Tensor squashed = (Sum(Minimum(Maximum(below, 0), 1), 1) + 0.5) / kMiddle - 1;
  return Reshape(kKnee * squashed / (1 - Abs(squashed)), {1, counts.rows()});
}

RunningCounts::RunningCounts(int64_t columns, double decay, const Scope& scope)
    : decay_(decay),
      counts_(scope.State("counts_above", {columns, kLevels}, Constant(0))),
      mass_(scope.State("average_mass", {1}, Constant(0))) {}

Tensor RunningCounts::Passing(const Tensor& merits, const Tensor& per_token,
                              const Tensor& at_first) const {
  const Tensor is_counted = Greater(Reshape(SliceColumns(counts_, 0, 1), {1, counts_.rows()}), 0);
  return Lerp(at_first, Greater(merits, Cutoff(per_token)), is_counted);
}

void RunningCounts::Update(const Tensor& counts_per_token) {
  mass_.Assign(decay_ * mass_ + (1 - decay_));
  counts_.Assign(Lerp(counts_, counts_per_token, (1 - decay_) / mass_));
}

void RunningCounts::Replace(const Tensor& counts_per_token) {
  mass_.Assign(0 * mass_);
  Update(counts_per_token);
}

}  // namespace starmoe
