#include "recipes/tasks/pretrain/pretrain_task.h"

#include <numbers>

#include "engine/ops/collectives.h"
#include "engine/ops/math.h"
#include "recipes/tasks/passes.h"

namespace starmoe {

Tensor PretrainTask::Loss(const TokenBatch& batch, const Pass& pass, double weight) const {
  const Tensor targets = Tensor::FromInts(model().device(), batch.targets);
  ModelInput input = ModelInput::OfTokens(batch.inputs, data_.seq_len);
  input.document_positions = batch.document_positions;
  const Tensor states = model().Forward(input, pass);
  const auto token_weight = static_cast<float>(weight / static_cast<double>(targets.size()));
  return Mean(model().TokenLosses(states, targets, token_weight));
}

ModelTask::BatchLoss PretrainTask::TrainingLoss(const MicroBatch& batch, const Pass& pass) {
  return {Loss(data_.train.get(batch.first_sample, batch.samples), pass, batch.share),
          batch.samples * data_.seq_len};
}

void PretrainTask::Evaluate(int64_t micro_batch_size, Metrics& metrics) {
  const int64_t samples = data_.valid.count;
  if (samples == 0) return;
  double total = 0;
  const auto run = [&](int64_t batch, const Pass& pass) {
    const int64_t first = batch * micro_batch_size,
                  count = std::min(micro_batch_size, samples - first);
    total += static_cast<double>(count) * Loss(data_.valid.get(first, count), pass, 0).Item();
    return true;
  };
  const double experts_per_token = RunPasses(model(), CeilDiv(samples, micro_batch_size),
                                             micro_batch_size * data_.seq_len, {}, run);
  total = SumOverRanks(model().device(), {total})[0];
  metrics.Set("valid_loss", total / static_cast<double>(samples));
  if (!std::isnan(data_.bayes_loss)) metrics.Set("oracle/bayes_loss", data_.bayes_loss);
  if (data_.valid_bytes > 0) {
    const double bits = total * static_cast<double>(data_.seq_len) / std::numbers::ln2;
    metrics.Set("valid_bits_per_byte", bits / static_cast<double>(data_.valid_bytes));
  }
  ReportRouting(experts_per_token, metrics);
}

Samples PretrainTask::HeldOutSamples() const {
  const TokenSamples& set = HasValid() ? data_.valid : data_.train;
  return TextSamples(set.count, [get = set.get](int64_t index) { return get(index, 1); });
}

Samples TextSamples(int64_t count, const std::function<TokenBatch(int64_t)>& text) {
  const auto run = [text](const Model& model, std::span<const int64_t> batch, const Pass& pass,
                          Sources::Scored scored) {
    ModelInput input;
    std::vector<int32_t> targets;
    for (const int64_t index : batch) {
      const TokenBatch one = text(index);
      input.AddSequence(one.inputs, one.document_positions);
      targets.insert(targets.end(), one.targets.begin(), one.targets.end());
    }
    const Tensor states = model.Forward(input, pass);
    std::vector<Sources::Loss> losses;
    if (!states || scored == Sources::Scored::kNo) return losses;
    const std::vector<float> terms =
        model.TokenLosses(states, Tensor::FromInts(model.device(), targets)).ToFloats();
    for (int64_t t = 0; const int64_t length : input.lengths) {
      Sources::Loss& loss = losses.emplace_back();
      for (const int64_t end = t + length; t < end; ++t) {
        loss = {loss.sum + terms[t], loss.terms + (targets[t] >= 0 ? 1 : 0)};
      }
    }
    return losses;
  };
  return {.count = count, .tokens = text, .run = run};
}

}  // namespace starmoe
