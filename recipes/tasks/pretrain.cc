#include "recipes/tasks/pretrain.h"

#include <algorithm>
#include <utility>

#include "engine/ops/collectives.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

Tensor PretrainTask::Loss(const TokenBatch& batch, const Pass& pass, double weight) const {
  Device& device = model_.device();
  const Tensor targets = Tensor::FromInts(device, batch.targets);
  const Tensor hidden = model_.Forward({device, batch.inputs, data_.seq_len}, pass);
  const auto token_weight = static_cast<float>(weight / static_cast<double>(targets.size()));
  return Mean(LinearCrossEntropy(hidden, model_.head(), targets, token_weight));
}

void PretrainTask::Forward(const MicroBatch& batch) {
  if (tokens_ == 0) {
    routes_ = std::make_unique<RouteStep>(seed_, batch.step, batch.diagnose);
    loss_ = aux_loss_ = Tensor::Full(model_.device(), {}, 0);
  }
  driver_.emplace(*routes_, batch.first_sample, batch.share);
  const Tensor loss = Loss(data_.train.get(batch.first_sample, batch.samples),
                           {.driver = *driver_, .recompute = batch.recompute}, batch.share);
  const NoTape no_tape;
  loss_ = loss_ + batch.share * loss;
  if (driver_->aux_loss()) aux_loss_ = aux_loss_ + batch.share * driver_->aux_loss();
  tokens_ += batch.samples * data_.seq_len;
}

Task::StepResult PretrainTask::FinishStep() {
  driver_.reset();
  return {loss_.Item(), aux_loss_.Item(), std::exchange(tokens_, 0)};
}

void PretrainTask::Evaluate(int64_t micro_batch_size, Metrics& metrics) {
  const int64_t samples = data_.valid.samples;
  if (samples == 0) return;
  Device& device = model_.device();
  const Mesh& mesh = device.mesh();
  double total = 0, pairs = 0, routed_tokens = 0;
  for (int64_t round = 0; round < samples; round += mesh.ranks * micro_batch_size) {
    device.communicator().NoteProgress();
    const int64_t first = round + mesh.rank * micro_batch_size;
    const int64_t count = std::min(micro_batch_size, samples - first);
    // A rank with no sample left runs one that it does not count, since others need its experts.
    const TokenBatch batch = count > 0 ? data_.valid.get(first, count) : data_.valid.get(0, 1);
    RouteDriver driver = RouteDriver::ForEvaluation();
    const double loss = Loss(batch, {driver}, 0).Item();
    if (count <= 0) continue;
    total += static_cast<double>(count) * loss;
    for (const auto& [layer, choice] : driver.choices()) {
      pairs += Sum(choice.selection.mask).Item();
      routed_tokens += static_cast<double>(choice.selection.mask.rows());
    }
  }
  const std::vector<double> sums = SumOverRanks(device, {total, pairs, routed_tokens});
  metrics.Set("valid_loss", sums[0] / static_cast<double>(samples));
  if (sums[2] > 0) metrics.Set("valid_experts_per_token", sums[1] / sums[2]);
  if (!model_.config().moe.IsCausal()) metrics.Set("non_causal", 1.0);
}

}  // namespace starmoe
