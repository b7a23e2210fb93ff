#include "routing/core/capacity.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/math.h"

namespace starmoe {
namespace {

// An expert keeps the pairs of highest priority, and of equal ones the earliest.
Tensor Priority(const Router& router, const Tensor& scores, const Selection& selection) {
  using DropOrder = RoutingConfig::DropOrder;
  if (router.setup().drop_order == DropOrder::kPosition) return selection.mask;
  Tensor weights = Masked(router.Weigh(scores, selection), selection.mask);
  if (router.setup().drop_order == DropOrder::kWeight) return weights;

  // All first choices come before any second one; among them, the surest tokens lead.
  Tensor priority = 0.5 * Largest(Softmax(scores), 1);
  for (int64_t k = 1; k <= router.setup().top_k; ++k) priority = priority + TopKMask(weights, k);
  return Masked(priority, selection.mask);
}

}  // namespace

Selection WithinCapacity(const Router& router, const Tensor& scores, const Selection& selection) {
  const RouterSetup& n = router.setup();
  const auto capacity = static_cast<int64_t>(
      std::ceil(n.capacity_factor * static_cast<double>(scores.rows() * n.top_k) /
                static_cast<double>(n.experts)));
  if (n.capacity_factor == 0 || capacity >= scores.rows()) return selection;
  return {selection.mask * TopKMaskOfColumns(Priority(router, scores, selection), capacity),
          std::min(selection.most_pairs, capacity * n.experts)};
}

}  // namespace starmoe
