#include "recipes/tasks/predict.h"

#include <algorithm>

#include "data/core/prefetcher.h"
#include "data/core/sample_order.h"
#include "engine/ops/collectives.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

using Draws = std::vector<Examples::Draw>;

double PredictionOf(std::span<const float> logits) {
  if (logits.size() == 1) return logits[0];
  return static_cast<double>(std::ranges::max_element(logits) - logits.begin());
}

// Writes the drawn examples' entries.
void Collect(const Tensor& logits, const Draws& draws, const Examples& examples, Predictions& all) {
  const std::vector<float> values = logits.ToFloats();
  std::vector<double> targets;
  for (size_t i = 0; i < draws.size(); ++i) {
    all.values[draws[i].example] =
        PredictionOf(std::span(values).subspan(i * logits.cols(), logits.cols()));
    if (!examples.targets.empty()) targets.push_back(examples.targets[draws[i].example]);
  }
  if (targets.empty()) return;
  const std::vector<float> losses = ExampleLosses(logits, targets, /*smoothing=*/0).ToFloats();
  for (size_t i = 0; i < draws.size(); ++i) all.losses[draws[i].example] = losses[i];
}

}  // namespace

Tensor ExampleLosses(const Tensor& logits, std::span<const double> targets, double smoothing) {
  const int64_t labels = logits.cols();
  if (labels == 1) {
    const std::vector<float> values(targets.begin(), targets.end());
    const Tensor error = logits - Tensor::FromFloats(logits.device(), logits.shape(), values);
    return error * error;
  }
  std::vector<float> shares(logits.size(),
                            static_cast<float>(smoothing / static_cast<double>(labels)));
  for (size_t i = 0; i < targets.size(); ++i) {
    shares[i * labels + static_cast<size_t>(targets[i])] += static_cast<float>(1 - smoothing);
  }
  const Tensor wanted =
      Sum(logits * Tensor::FromFloats(logits.device(), logits.shape(), shares), 1);
  return LogSumExp(logits) - wanted;
}

Predictions Predict(const Classifier& model, const Examples& examples,
                    const PredictOptions& options) {
  Device& device = model.device();
  device.allocator().ExpectVaryingSizes();
  const Mesh& mesh = device.mesh();
  const Adaptation& adaptation = options.adaptation;
  const SampleOrder order(examples.size, /*shuffle=*/adaptation.rate > 0, adaptation.seed);
  const auto own_part = [&](int64_t first) {
    const int64_t size = std::min(options.batch_size, examples.size - first);
    Draws draws;
    for (int64_t i = size * mesh.rank / mesh.ranks; i < size * (mesh.rank + 1) / mesh.ranks; ++i) {
      draws.push_back({order.At(first + i)});
    }
    return draws;
  };
  // A rank with no example runs one that it does not count, since others need its experts.
  Prefetcher<Draws, ClassifierInput> inputs(
      [&](const Draws& draws) { return examples.load(draws.empty() ? Draws{{0}} : draws); });

  Predictions all{std::vector<double>(examples.size), std::vector<double>(examples.targets.size())};
  double pairs = 0, routed_tokens = 0;
  for (int64_t first = 0; first < examples.size; first += options.batch_size) {
    device.communicator().NoteProgress();
    if (options.progress)
      options.progress(static_cast<double>(first) / static_cast<double>(examples.size));
    const Draws draws = own_part(first);
    RouteDriver driver = RouteDriver::ForAdaptation(adaptation.rate, /*counts=*/!draws.empty());
    const Tensor logits =
        model.Forward(inputs.Get(draws, own_part(first + options.batch_size)), {driver});
    if (draws.empty()) continue;
    Collect(logits, draws, examples, all);
    pairs += driver.SelectedPairs();
    routed_tokens += driver.RoutedTokens();
  }
  const std::vector<double> sums = SumOverRanks(device, {pairs, routed_tokens});
  all.values = SumOverRanks(device, std::move(all.values));
  if (!all.losses.empty()) all.losses = SumOverRanks(device, std::move(all.losses));
  all.experts_per_token = sums[0] / std::max(sums[1], 1.0);
  return all;
}

}  // namespace starmoe
