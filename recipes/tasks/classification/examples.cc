#include "recipes/tasks/classification/examples.h"

#include "data/labelled/labels.h"
#include "engine/base/message.h"
#include "engine/ops/math.h"

namespace starmoe {

Tensor Examples::Logits(const Model& model, const ModelInput& input, const Pass& pass) const {
  const Tensor states = model.Forward(input, pass);
  if (!states) return {};
  return model.Logits(pool != nullptr ? pool(model, input, states) : states);
}

std::vector<double> Examples::TargetsOf(std::span<const Draw> draws) const {
  std::vector<double> drawn(targets.empty() ? 0 : draws.size());
  for (size_t i = 0; i < drawn.size(); ++i) drawn[i] = targets[draws[i].example];
  return drawn;
}

std::vector<double> Examples::AsLabels(std::span<const double> values) const {
  std::vector<double> labels(values.begin(), values.end());
  if (outputs.empty()) return labels;
  std::map<double, size_t> by_output;
  for (size_t i = 0; i < outputs.size(); ++i) by_output.emplace(outputs[i], i);
  for (double& value : labels) {
    const auto found = by_output.find(value);
    value = static_cast<double>(found != by_output.end() ? found->second : outputs.size());
  }
  return labels;
}

Agreement Examples::Score(std::span<const double> predictions) const {
  return MeasureAgreement(metrics, AsLabels(predictions), AsLabels(targets));
}

Samples Examples::AsSamples() const {
  const auto set = std::make_shared<const Examples>(*this);
  const auto tokens_of = [set](int64_t index) {
    TokenBatch sample{.inputs = set->load(std::array{Draw{index, index}}).ids};
    if (!set->outputs.empty() && !set->targets.empty()) {
      sample.labels["class"].assign(sample.inputs.size(),
                                    static_cast<int32_t>(set->targets[index]));
    }
    return sample;
  };
  const auto run = [set](const Model& model, std::span<const int64_t> batch, const Pass& pass,
                         Sources::Scored scored) {
    std::vector<Draw> draws;
    for (const int64_t index : batch) draws.push_back({index, index});
    const Tensor logits = set->Logits(model, set->load(draws), pass);
    std::vector<Sources::Loss> losses;
    if (!logits || scored == Sources::Scored::kNo) return losses;
    for (const float loss :
         ExampleLosses(logits, set->TargetsOf(draws), /*smoothing=*/0).ToFloats()) {
      losses.push_back({loss, 1});
    }
    return losses;
  };
  return {size, Samples::StoredOrder::kByClass, !targets.empty(), tokens_of, run};
}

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

void RejectLabels(const std::string& name, const Labels& labels, const ModelConfig& model) {
  Reject(
      "the labels of {} ({}) do not tell which of the model's outputs ({}) is which; a class list "
      "(--classes, or data.classes) has the data's label for each output, one a line",
      name, ListedLabels(labels), ListedLabels(model.labels));
}

std::vector<int32_t> RequireMatch(const std::string& name, const Labels& labels,
                                  const ModelConfig& model) {
  std::vector<int32_t> outputs = MatchLabels(labels, model.labels);
  if (outputs.empty()) RejectLabels(name, labels, model);
  if (KeyOfLabel(labels[0]) != KeyOfLabel(model.labels[outputs[0]]) && !IsImagenet(labels)) {
    Inform("the labels of {} meet the model's outputs by number or in order: {} is output {} ({})",
           name, labels.back(), outputs.back(), model.labels[outputs.back()]);
  }
  return outputs;
}

void CheckReadable(const Examples& examples, const Mesh& mesh) {
  constexpr int64_t kAtATime = 64, kWorthSaying = 10'000;
  if (examples.size >= kWorthSaying) {
    Inform("checking the {} examples of {}", examples.size, examples.name);
  }
  const int64_t end = examples.size * (mesh.rank + 1) / mesh.ranks;
  for (int64_t next = examples.size * mesh.rank / mesh.ranks; next < end;) {
    std::vector<Examples::Draw> draws;
    while (next < end && std::ssize(draws) < kAtATime) draws.push_back({next++});
    examples.load(draws);
  }
}

}  // namespace starmoe
