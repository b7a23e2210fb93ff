#include "routing/core/route_driver.h"

#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

Routing RouteDriver::Route(int64_t layer, Router& router, const Tensor& x) {
  const bool first_pass = !choices_.contains(layer);
  Routing routing{.x = Cast(x, DType::kF32)};
  if (first_pass && training_) {
    const NoTape no_tape;
    for (int64_t i = 0; i < router.UpdatesBeforeRouting(); ++i) {
      router.Update(router.Observe(routing.x), {x.rows(), training_->step});
    }
  }

  routing.scores = router.Score(routing.x);
  if (first_pass) {
    const NoTape no_tape;
    const Selection selection = router.Select(routing.scores);
    choices_[layer] = {selection, BuildPlan(selection.mask, selection.most_pairs)};
  }
  routing.selection = choices_[layer].selection;
  routing.plan = choices_[layer].plan;
  routing.weights = router.Weigh(routing.scores, routing.selection);
  if (!training_) return routing;

  const Tensor loss = router.Loss(routing);
  if (loss) Minimize(loss, static_cast<float>(training_->loss_weight));
  if (first_pass) {
    const NoTape no_tape;
    if (loss) aux_loss_ = aux_loss_ ? aux_loss_ + loss : loss;
    if (training_->log != nullptr) training_->log->Add(layer, router, routing);
  }
  return routing;
}

}  // namespace starmoe
