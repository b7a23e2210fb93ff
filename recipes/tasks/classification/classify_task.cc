#include "recipes/tasks/classification/classify_task.h"

#include <numeric>

#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "recipes/tasks/classification/predict.h"

namespace starmoe {

ClassifyTask::ClassifyTask(const Model& model, Data data,
                           std::shared_ptr<const Tokenizer> tokenizer, uint64_t seed)
    : ModelTask(model, std::move(tokenizer), seed),
      data_(std::move(data)),
      order_(data_.train.size, data_.shuffle, seed),
      inputs_(data_.train.load) {
  model.device().allocator().ExpectVaryingSizes();
  // A broken file would otherwise be found only at the first evaluation.
  if (data_.valid.loads_files) CheckReadable(data_.valid, model.device().mesh());
}

ClassifyTask::Draws ClassifyTask::DrawsAt(int64_t position, int64_t count) const {
  Draws draws;
  for (int64_t at = position; at < position + count; ++at) draws.push_back({order_.At(at), at});
  return draws;
}

ModelTask::BatchLoss ClassifyTask::TrainingLoss(const MicroBatch& batch, const Pass& pass) {
  const int64_t next = batch.first_sample + model().device().mesh().ranks * batch.samples;
  const Draws draws = DrawsAt(batch.first_sample, batch.samples);
  const ModelInput input = inputs_.Get(draws, DrawsAt(next, batch.samples));
  const Tensor logits = data_.train.Logits(model(), input, pass);
  const Tensor mean =
      Mean(ExampleLosses(logits, data_.train.TargetsOf(draws), data_.label_smoothing));
  Minimize(mean, static_cast<float>(batch.share));
  return {mean, std::ssize(input.ids)};
}

void ClassifyTask::Evaluate(int64_t micro_batch_size, Metrics& metrics) {
  if (!HasValid()) return;
  const Predictions result =
      Predict(model(), data_.valid, micro_batch_size * model().device().mesh().ranks);
  const Agreement agreement = data_.valid.Score(result.values);
  metrics.Set("valid_loss", std::reduce(result.losses.begin(), result.losses.end()) /
                                static_cast<double>(data_.valid.size));
  metrics.Set("valid_score", agreement.score);
  for (const auto& [name, value] : agreement.metrics) metrics.Set("valid_" + name, value);
  ReportRouting(result.experts_per_token, metrics);
}

}  // namespace starmoe
