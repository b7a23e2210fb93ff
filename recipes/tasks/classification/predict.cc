#include "recipes/tasks/classification/predict.h"

#include "data/core/prefetcher.h"
#include "data/vision/image_set.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

double PredictionOf(std::span<const float> logits) {
  if (logits.size() == 1) return logits[0];
  return static_cast<double>(std::ranges::max_element(logits) - logits.begin());
}

std::vector<Statistic> StatisticsOf(const Examples& examples, const Predictions& predictions) {
  if (examples.targets.empty()) return {};
  std::vector<Statistic> statistics;
  for (const auto& [name, value] : examples.Score(predictions.values).metrics) {
    const auto freedom = static_cast<double>(examples.size - 1);
    statistics.push_back(
        {name, value, name == "acc" ? std::sqrt(value * (1 - value) / freedom) : NAN});
  }
  statistics.push_back(MeanOf("loss", predictions.losses));
  return statistics;
}

}  // namespace

Predictions Predict(const Model& model, const Examples& examples, int64_t batch_size,
                    const PassOptions& options) {
  Device& device = model.device();
  device.allocator().ExpectVaryingSizes();
  const int64_t ranks = device.mesh().ranks;
  const SampleOrder order(examples.size, /*shuffle=*/options.adaptation.rate > 0,
                          options.adaptation.seed);
  // Each batch is cut into one part for each rank.
  using Draws = std::vector<Examples::Draw>;
  const auto draws_of = [&](int64_t part) {
    const int64_t first = part / ranks * batch_size, rank = part % ranks;
    const int64_t size = std::min(batch_size, examples.size - first);
    Draws draws;
    for (int64_t i = size * rank / ranks; i < size * (rank + 1) / ranks; ++i) {
      draws.push_back({order.At(first + i)});
    }
    return draws;
  };
  Prefetcher<Draws, ModelInput> inputs(
      [&](const Draws& draws) { return draws.empty() ? ModelInput() : examples.load(draws); });
  Predictions all{std::vector<double>(examples.size), std::vector<double>(examples.targets.size())};
  const auto run = [&](int64_t part, const Pass& pass) {
    const Draws draws = draws_of(part);
    if (draws.empty()) return false;
    const Tensor logits = examples.Logits(model, inputs.Get(draws, draws_of(part + ranks)), pass);
    if (!logits) return true;
    const std::vector<float> values = logits.ToFloats();
    std::vector<float> losses;
    if (!all.losses.empty())
      losses = ExampleLosses(logits, examples.TargetsOf(draws), /*smoothing=*/0).ToFloats();
    for (size_t i = 0; i < draws.size(); ++i) {
      all.values[draws[i].example] =
          PredictionOf(std::span(values).subspan(i * logits.cols(), logits.cols()));
      if (!losses.empty()) all.losses[draws[i].example] = losses[i];
    }
    return true;
  };
  const int64_t most_tokens = batch_size * examples.longest;
  all.experts_per_token =
      RunPasses(model, CeilDiv(examples.size, batch_size) * ranks, most_tokens, options, run);
  all.values = SumOverRanks(device, std::move(all.values));
  if (!all.losses.empty()) all.losses = SumOverRanks(device, std::move(all.losses));
  return all;
}

EvaluationPlan::Job ScoringJob(const std::string& name, const Examples& examples,
                               const std::vector<int64_t>& places, const EvaluationConfig& config,
                               const PredictionWriter& write) {
  const auto run = [=](const Model& model, const PassOptions& options) {
    const Predictions predictions = Predict(model, examples, config.batch_size, options);
    TaskScores scores{.count = examples.size, .statistics = StatisticsOf(examples, predictions)};
    if (write) scores.predictions = write(examples, predictions.values);
    const bool is_regression = model.config().IsRegression();
    const auto number = [&](double value) {
      return is_regression ? nlohmann::ordered_json(value)
                           : nlohmann::ordered_json(std::llround(value));
    };
    for (int64_t i = 0; config.keeps_examples && i < examples.size; ++i) {
      auto& example = scores.examples.emplace_back();
      example["example"] = places[i];
      example["prediction"] = number(predictions.values[i]);
      if (examples.targets.empty()) continue;
      example["gold"] = number(examples.targets[i]);
      example["loss"] = predictions.losses[i];
    }
    return scores;
  };
  return {name, run, examples.AsSamples()};
}

ModelConfig Relabelled(const EvaluationConfig& config, const StoredModel& stored) {
  ModelConfig model = stored.config();
  if (model.labels.empty()) {
    Reject("{} has no head to classify with; fine-tune it first, as model.init_from",
           stored.name());
  }
  if (config.classes.empty()) return model;
  model.labels = ReadClassList(config.classes);
  if (model.labels.size() == stored.config().labels.size()) return model;
  Reject("{} lists {} classes, but the head of {} has {} outputs", config.classes,
         model.labels.size(), stored.name(), stored.config().labels.size());
}

}  // namespace starmoe
