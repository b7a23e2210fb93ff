#include "recipes/tasks/pretrain.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "engine/ops/collectives.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/math.h"

namespace starmoe {

Tensor PretrainTask::Loss(const TokenBatch& batch, const Pass& pass, double weight) const {
  Device& device = model_.device();
  const Tensor targets = Tensor::FromInts(device, batch.targets);
  const Tensor hidden = model_.Forward({device, batch.inputs, data_.seq_len}, pass);
  const auto token_weight = static_cast<float>(weight / static_cast<double>(targets.size()));
  return Mean(LinearCrossEntropy(hidden, model_.head(), targets, token_weight));
}

ModelTask::BatchLoss PretrainTask::TrainingLoss(const MicroBatch& batch, const Pass& pass) {
  return {Loss(data_.train.get(batch.first_sample, batch.samples), pass, batch.share),
          batch.samples * data_.seq_len};
}

std::optional<TokenBatch> PretrainTask::RunSample(int64_t index, RouteDriver& driver) const {
  const TokenSource& source = HasValid() ? data_.valid : data_.train;
  if (index >= source.samples) return std::nullopt;
  TokenBatch sequence = source.get(index, 1);
  model_.Forward({model_.device(), sequence.inputs, data_.seq_len}, {driver});
  return sequence;
}

Sources PretrainTask::HeldOutSources(SourceBudget budget) const {
  const TokenSource& source = HasValid() ? data_.valid : data_.train;
  return SampleSources(
      model_, source.samples, [&](int64_t index) { return source.get(index, 1); }, budget);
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
    pairs += driver.SelectedPairs();
    routed_tokens += driver.RoutedTokens();
  }
  const std::vector<double> sums = SumOverRanks(device, {total, pairs, routed_tokens});
  metrics.Set("valid_loss", sums[0] / static_cast<double>(samples));
  if (data_.valid_bytes > 0) {
    const double bits = sums[0] * static_cast<double>(data_.seq_len) / std::numbers::ln2;
    metrics.Set("valid_bits_per_byte", bits / static_cast<double>(data_.valid_bytes));
  }
  if (sums[2] > 0) metrics.Set("valid_experts_per_token", sums[1] / sums[2]);
  if (!model_.config().moe.IsCausal()) metrics.Set("non_causal", 1.0);
}

}  // namespace starmoe
