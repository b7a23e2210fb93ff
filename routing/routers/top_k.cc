#include "routing/routers/top_k.h"

#include "engine/base/message.h"
#include "engine/ops/math.h"

namespace starmoe {

void TopKConfig::Describe(Fields& f) {
  f.Add("normalize_weights", normalize_weights,
        "Make each token's selected weights sum to 1, as Mixtral does.");
}

void TopKConfig::Advise(int64_t top_k) const {
  if (!normalize_weights || top_k > 1) return;
  Warn(
      "with model.moe.top_k 1, model.moe.router.normalize_weights makes every weight 1, so the "
      "task gives the router no gradient");
}

Selection TopKRouter::Select(const Tensor& scores) const {
  return {TopKMask(scores, setup_.top_k), scores.rows() * setup_.top_k};
}

Tensor TopKRouter::Weigh(const Tensor& scores, const Selection& selection) const {
  // A softmax over the selected logits alone; unlike dividing by their sum, it cannot underflow.
  return Softmax(normalize_weights_ ? scores + (selection.mask - 1) * 1e30 : scores);
}

Tensor TopKRouter::Loss(const Routing& routing) const {
  return setup_.losses.Compute(routing.scores, routing.selection.mask, setup_.top_k);
}

}  // namespace starmoe
