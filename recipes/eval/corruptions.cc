#include "recipes/eval/corruptions.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {

std::vector<CorruptedSet> ChooseCorruptedSets(const Path& root,
                                              const std::vector<int64_t>& severities) {
  std::vector<CorruptedSet> sets = FindCorruptedSets(root);
  for (const int64_t severity : severities) {
    if (std::ranges::count(sets, severity, &CorruptedSet::severity) > 0) continue;
    Reject("{} has no corruption of severity {}", root.string(), severity);
  }
  std::erase_if(sets, [&](const CorruptedSet& set) {
    return !severities.empty() && std::ranges::count(severities, set.severity) == 0;
  });
  return sets;
}

Examples CorruptedExamples(ImageSet images, const ModelConfig& model) {
  ImageOptions options = PlainImageOptions(model.image);
  options.framing.resize = 0;
  return ImageExamples(std::move(images), options, model);
}

std::vector<Figure> SummarizeCorruptions(std::span<const CorruptedSet> sets,
                                         std::span<const double> accuracies, int64_t images_each) {
  constexpr int64_t kImagesInImagenet = 50'000;
  std::vector<double> of_benchmark, errors;
  for (size_t i = 0; i < sets.size(); ++i) {
    if (IsBenchmarkCorruption(sets[i].corruption)) of_benchmark.push_back(accuracies[i]);
    errors.push_back(1 - accuracies[i]);
  }
  // The sets share their photos, so their errors are not independent.
  const double mean = MeanOf("", of_benchmark.empty() ? accuracies : of_benchmark).value;
  std::vector<Figure> figures = {{"acc", mean, NAN}};
  const std::optional<double> mce = MeanCorruptionError(sets, errors);
  if (!mce) return figures;
  figures.push_back({"mce", *mce, NAN});
  if (images_each != kImagesInImagenet) {
    Warn(
        "mce divides by AlexNet's errors on ImageNet's {} images, and here are {}, so it cannot "
        "be set beside published figures",
        kImagesInImagenet, images_each);
  }
  return figures;
}

}  // namespace starmoe
