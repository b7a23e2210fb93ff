#include "recipes/tasks/classify.h"

#include <numeric>

#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "recipes/tasks/predict.h"

namespace starmoe {

ClassifyTask::ClassifyTask(const Classifier& model, ClassifyData data, uint64_t seed)
    : ModelTask(seed),
      model_(model),
      data_(std::move(data)),
      order_(data_.train.size, data_.shuffle, seed),
      inputs_(data_.train.load) {
  model.device().allocator().ExpectVaryingSizes();
  // Texts have been read already. Images would first be read at the first evaluation.
  if (model.config().family == Family::kVit) CheckReadable(data_.valid, model.device().mesh());
}

ClassifyTask::Draws ClassifyTask::DrawsAt(int64_t position, int64_t count) const {
  Draws draws;
  for (int64_t at = position; at < position + count; ++at) draws.push_back({order_.At(at), at});
  return draws;
}

ModelTask::BatchLoss ClassifyTask::TrainingLoss(const MicroBatch& batch, const Pass& pass) {
  const int64_t next = batch.first_sample + model_.device().mesh().ranks * batch.samples;
  const Draws draws = DrawsAt(batch.first_sample, batch.samples);
  const ClassifierInput input = inputs_.Get(draws, DrawsAt(next, batch.samples));
  std::vector<double> targets;
  for (const Examples::Draw& draw : draws) targets.push_back(data_.train.targets[draw.example]);
  const Tensor mean =
      Mean(ExampleLosses(model_.Forward(input, pass), targets, data_.label_smoothing));
  Minimize(mean, static_cast<float>(batch.share));
  return {mean, std::ssize(input.ids)};
}

void ClassifyTask::Evaluate(int64_t micro_batch_size, Metrics& metrics) {
  if (!HasValid()) return;
  const Predictions result =
      Predict(model_, data_.valid, {.batch_size = micro_batch_size * model_.device().mesh().ranks});
  const Agreement agreement = data_.valid.Score(result.values);
  metrics.Set("valid_loss", std::reduce(result.losses.begin(), result.losses.end()) /
                                static_cast<double>(data_.valid.size));
  metrics.Set("valid_score", agreement.score);
  for (const auto& [name, value] : agreement.metrics) metrics.Set("valid_" + name, value);
  if (!model_.routers().empty()) metrics.Set("valid_experts_per_token", result.experts_per_token);
  if (!model_.config().moe.IsCausal()) metrics.Set("non_causal", 1.0);
}

// In a fixed random order, since a caller may stop early and a set may be sorted by class.
std::optional<TokenBatch> ClassifyTask::RunSample(int64_t index, RouteDriver& driver) const {
  const Examples& set = HasValid() ? data_.valid : data_.train;
  if (index >= set.size) return std::nullopt;
  const Examples::Draw draw{SampleOrder(set.size, /*shuffle=*/true, /*seed=*/0).At(index), index};
  const ClassifierInput input = set.load({&draw, 1});
  model_.Forward(input, {driver});
  TokenBatch tokens{.inputs = input.ids};
  if (!model_.config().IsRegression()) {
    tokens.labels["class"].assign(input.ids.size(),
                                  static_cast<int32_t>(set.targets[draw.example]));
  }
  return tokens;
}

Sources ClassifyTask::HeldOutSources(SourceBudget budget) const {
  return ExampleSources(model_, HasValid() ? data_.valid : data_.train, budget);
}

}  // namespace starmoe
