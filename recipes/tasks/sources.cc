#include "recipes/tasks/sources.h"

#include <algorithm>
#include <utility>

#include "data/core/sample_order.h"
#include "engine/ops/cross_entropy.h"
#include "recipes/tasks/predict.h"

namespace starmoe {
namespace {

using Losses = std::vector<Sources::Loss>;

// Calls take(index), which returns that source's length, until the budget is met.
void DrawWithin(SourceBudget budget, int64_t available,
                const std::function<int64_t(int64_t)>& take) {
  const SampleOrder order(available, /*shuffle=*/true, /*seed=*/0);
  for (int64_t i = 0, tokens = 0; i < available && !budget.IsMet(i, tokens); ++i) {
    tokens += take(order.At(i));
  }
}

Losses RunTexts(const Llama& model, const std::vector<TokenBatch>& texts,
                std::span<const int64_t> batch, RouteDriver& driver, Sources::Scored scored) {
  std::vector<int64_t> lengths;
  for (const int64_t source : batch) lengths.push_back(std::ssize(texts[source].inputs));
  const int64_t rows_each = std::ranges::max(lengths);
  std::vector<int32_t> ids(batch.size() * rows_each), targets(ids.size(), -1);
  for (size_t i = 0; i < batch.size(); ++i) {
    std::ranges::copy(texts[batch[i]].inputs, &ids[i * rows_each]);
    std::ranges::copy(texts[batch[i]].targets, &targets[i * rows_each]);
  }
  Device& device = model.device();
  const Tensor hidden = model.Forward({device, ids, rows_each, lengths}, {driver});
  if (scored == Sources::Scored::kNo) return {};

  const std::vector<float> terms =
      LinearCrossEntropy(hidden, model.head(), Tensor::FromInts(device, targets), 0).ToFloats();
  Losses losses(batch.size());
  for (size_t row = 0; row < terms.size(); ++row) {
    if (targets[row] < 0) continue;
    losses[row / rows_each].sum += terms[row];
    ++losses[row / rows_each].terms;
  }
  return losses;
}

Losses RunExamples(const Classifier& model, const Examples& examples,
                   const std::vector<Examples::Draw>& draws, RouteDriver& driver,
                   Sources::Scored scored) {
  const Tensor logits = model.Forward(examples.load(draws), {driver});
  if (scored == Sources::Scored::kNo) return {};
  std::vector<double> targets(draws.size());
  std::ranges::transform(draws, targets.begin(), [&](const Examples::Draw& draw) {
    return examples.targets[draw.example];
  });
  Losses losses;
  for (const float loss : ExampleLosses(logits, targets, /*smoothing=*/0).ToFloats()) {
    losses.push_back({loss, 1});
  }
  return losses;
}

}  // namespace

Sources TextSources(const Llama& model, std::vector<TokenBatch> texts) {
  Sources sources;
  for (const TokenBatch& text : texts) sources.lengths.push_back(std::ssize(text.inputs));
  sources.run = [&model, texts = std::move(texts)](auto batch, RouteDriver& driver, auto scored) {
    return RunTexts(model, texts, batch, driver, scored);
  };
  return sources;
}

Sources SampleSources(const Llama& model, int64_t samples,
                      const std::function<TokenBatch(int64_t)>& sample, SourceBudget budget) {
  std::vector<TokenBatch> texts;
  DrawWithin(budget, samples,
             [&](int64_t index) { return std::ssize(texts.emplace_back(sample(index)).inputs); });
  return TextSources(model, std::move(texts));
}

Sources ExampleSources(const Classifier& model, const Examples& examples, SourceBudget budget) {
  Sources sources{.have_targets = !examples.targets.empty()};
  std::vector<Examples::Draw> chosen;
  DrawWithin(budget, examples.size, [&](int64_t index) {
    chosen.push_back({index, index});
    return sources.lengths.emplace_back(examples.load({&chosen.back(), 1}).lengths[0]);
  });
  sources.run = [&model, examples, chosen](auto batch, RouteDriver& driver, auto scored) {
    std::vector<Examples::Draw> draws(batch.size());
    std::ranges::transform(batch, draws.begin(), [&](int64_t source) { return chosen[source]; });
    return RunExamples(model, examples, draws, driver, scored);
  };
  return sources;
}

}  // namespace starmoe
