#pragma once

#include <numeric>

#include "data/core/sample_order.h"
#include "data/labelled/metrics.h"
#include "engine/base/error.h"
#include "recipes/tasks/classification/label_matching.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

using Labels = std::vector<std::string>;

// Texts or images, ready for one classifier.
struct Examples {
  struct Draw {
    int64_t example;
    int64_t position = 0;  // Its place in the run, on which augmentation depends.

    bool operator==(const Draw&) const = default;
  };

  // Picks the [B,D] states that the head reads from all that the model gives.
  using Pool = Tensor (*)(const Model& model, const ModelInput& input, const Tensor& states);

  std::string name;  // Messages show it.
  int64_t size = 0;
  int64_t tokens = 0, longest = 1;  // Those of all examples, and of one.
  std::vector<double> targets;      // Outputs of the head, or for regression values; may be empty.
  std::vector<int32_t> outputs;     // The head's output for each of the data's labels.
  MetricSet metrics = MetricSet::kAccuracy;
  uint64_t fingerprint = 0;  // Covers the tokens and targets, or the images' names.

  // Hashes the texts or images and their labels, whatever the tokenizer and the head. It reads
  // images only when it is called, since scoring alone needs no hash.
  std::function<uint64_t()> content_hash;
  std::function<ModelInput(std::span<const Draw>)> load;
  bool loads_files = false;  // `load` reads files, so it may be the first to find one broken.
  Pool pool = nullptr;       // Null if the model gives one state for each example.

  // Gives the fp32 [B, labels].
  Tensor Logits(const Model& model, const ModelInput& input, const Pass& pass) const;

  // Is empty for examples without labels.
  std::vector<double> TargetsOf(std::span<const Draw> draws) const;

  // Maps outputs of the head to indices of the data's labels, or to their count for any other
  // output.
  std::vector<double> AsLabels(std::span<const double> values) const;

  // Predictions are like targets.
  Agreement Score(std::span<const double> predictions) const;

  Samples AsSamples() const;
};

// Gives the fp32 [B,1] cross-entropy of logits[B, labels] against targets that give up the share
// `smoothing` to all labels evenly; or, with one output, the squared error.
Tensor ExampleLosses(const Tensor& logits, std::span<const double> targets, double smoothing);

// Gives the head's output for each of the labels of the set `name`, or calls RejectLabels.
std::vector<int32_t> RequireMatch(const std::string& name, const Labels& labels,
                                  const ModelConfig& model);
[[noreturn]] void RejectLabels(const std::string& name, const Labels& labels,
                               const ModelConfig& model);

// Loads every example once, each rank its share, so that a broken one is met now.
void CheckReadable(const Examples& examples, const Mesh& mesh);

// Leaves at most so many, or all for 0, in their order, and returns the places that those had. Each
// class, or each range of values, keeps its share. Within it the choice is random but always the
// same.
template <typename T, typename Target>
std::vector<int64_t> KeepStratified(std::vector<T>& all, int64_t most, Target T::* target) {
  const int64_t size = std::ssize(all);
  std::vector<int64_t> places(size);
  std::iota(places.begin(), places.end(), 0);
  if (most == 0 || most >= size) return places;
  const SampleOrder order(size, /*shuffle=*/true, /*seed=*/1);
  for (int64_t& place : places) place = order.At(place);
  std::ranges::stable_sort(places, {}, [&](int64_t place) { return all[place].*target; });
  for (int64_t i = 0; i < most; ++i) places[i] = places[(2 * i + 1) * size / (2 * most)];
  places.resize(most);
  std::ranges::sort(places);
  std::vector<T> kept(most);
  std::ranges::transform(places, kept.begin(),
                         [&](int64_t place) { return std::move(all[place]); });
  all = std::move(kept);
  return places;
}

// Takes a share out of `all`, at random, since a file may be sorted by label.
template <typename T>
std::vector<T> HoldOut(std::vector<T>& all, double fraction) {
  const int64_t size = std::ssize(all), count = std::llround(fraction * static_cast<double>(size));
  if (count == 0 || count == size) {
    Reject("data.valid_fraction ({}) of {} examples leaves none on one side", fraction, size);
  }
  const SampleOrder order(size, /*shuffle=*/true, /*seed=*/0);
  std::vector<T> kept, held;
  for (int64_t i = 0; i < size; ++i)
    (order.At(i) < count ? held : kept).push_back(std::move(all[i]));
  all = std::move(kept);
  return held;
}

}  // namespace starmoe
