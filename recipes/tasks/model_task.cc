#include "recipes/tasks/model_task.h"

#include <utility>

#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

void ModelTask::Forward(const MicroBatch& batch) {
  if (tokens_ == 0) {
    routes_ = std::make_unique<RouteStep>(seed_, batch.step, batch.diagnose, batch.epoch_steps,
                                          batch.schedule);
    loss_ = aux_loss_ = Tensor::Full(model().device(), {}, 0);
  }
  RouteDriver& driver = driver_.emplace(*routes_, batch.first_sample, batch.share, interceptor_);
  const BatchLoss loss = TrainingLoss(
      batch,
      {.driver = driver, .recompute = batch.recompute, .dropouts = {seed_, batch.first_sample}});
  const NoTape no_tape;
  loss_ = loss_ + batch.share * loss.mean;
  if (driver.aux_loss()) aux_loss_ = aux_loss_ + batch.share * driver.aux_loss();
  tokens_ += loss.tokens;
}

void ModelTask::ReportRouting(double experts_per_token, Metrics& metrics) const {
  if (!model_.routers().empty()) metrics.Set("valid_experts_per_token", experts_per_token);
  // A dry run selects no expert, and may be of a router too large to try.
  if (experts_per_token > 0 && !model_.IsCausal()) metrics.Set("non_causal", 1.0);
}

Task::StepResult ModelTask::CollectLosses() {
  driver_.reset();
  return {loss_, aux_loss_, std::exchange(tokens_, 0)};
}

}  // namespace starmoe
