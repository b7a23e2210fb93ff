#include "recipes/tasks/image_classification/images.h"

#include "data/tables/values.h"
#include "data/vision/image_content.h"
#include "engine/base/hash.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"
#include "recipes/tasks/framing.h"

namespace starmoe {
namespace {

// The order of class folders tells their outputs only if all programs sort them alike.
std::vector<int32_t> MatchFolders(const ImageSet& images, const ModelConfig& model) {
  const std::vector<std::string>& classes = images.classes;
  const auto is_number = [](const std::string& name) { return NumberIn(name).has_value(); };
  if (!IsInNaturalOrder(classes) && !std::ranges::all_of(classes, is_number) &&
      MatchNames(classes, model.labels).empty()) {
    RejectLabels(images.folder, classes, model);
  }
  return RequireMatch(images.folder, classes, model);
}

}  // namespace

Examples ImageExamples(ImageSet images, const ImageOptions& options, const ModelConfig& model) {
  Examples set{.name = images.folder, .size = std::ssize(images.images), .loads_files = true};
  set.longest = model.context;
  set.tokens = set.size * set.longest;
  set.outputs = MatchFolders(images, model);
  for (const ImageSet::Entry& image : images.images) {
    set.targets.push_back(set.outputs[image.label]);
    set.fingerprint = Hash(image.file, set.fingerprint);
  }
  const auto shared = std::make_shared<const ImageSet>(std::move(images));
  set.content_hash = [shared] { return ContentHash(*shared); };
  set.load = [shared, options, image = model.image](std::span<const Examples::Draw> draws) {
    std::vector<ImageDraw> wanted;
    for (const Examples::Draw& draw : draws) wanted.push_back({draw.example, draw.position});
    return ModelInput::OfImages(LoadPixels(*shared, wanted, options), image);
  };
  return set;
}

ImageSet OpenImages(const Path& folder, bool skip_broken) {
  ImageSet images = ListImages(folder);
  if (!images.unlabelled.empty()) {
    Reject("{} has {} images outside its class folders, such as {}; move them into one, or away",
           folder.string(), images.unlabelled.size(), images.unlabelled[0]);
  }
  if (skip_broken) SkipBrokenImages(images);
  return images;
}

void SkipBrokenImages(ImageSet& images) {
  if (const int64_t broken = DropBrokenImages(images); broken > 0) {
    Warn("{}: skipping {} broken images, which leaves {}", images.folder.string(), broken,
         images.images.size());
  }
}

ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers) {
  return {.framing = FramingOf(image), .workers = workers > 0 ? workers : ThreadCount()};
}

std::vector<int64_t> ThinOut(ImageSet& images, int64_t most) {
  return KeepStratified(images.images, most, &ImageSet::Entry::label);
}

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

std::vector<Statistic> SummarizeCorruptions(std::span<const CorruptedSet> sets,
                                            std::span<const double> accuracies,
                                            int64_t images_each) {
  constexpr int64_t kImagesInImagenet = 50'000;
  std::vector<double> of_benchmark, errors;
  for (size_t i = 0; i < sets.size(); ++i) {
    if (IsBenchmarkCorruption(sets[i].corruption)) of_benchmark.push_back(accuracies[i]);
    errors.push_back(1 - accuracies[i]);
  }
  // The sets share their photos, so their errors are not independent.
  const double mean = MeanOf("", of_benchmark.empty() ? accuracies : of_benchmark).value;
  std::vector<Statistic> statistics = {{"acc", mean, NAN}};
  const std::optional<double> mce = MeanCorruptionError(sets, errors);
  if (!mce) return statistics;
  statistics.push_back({"mce", *mce, NAN});
  if (images_each != kImagesInImagenet) {
    Warn(
        "mce divides by AlexNet's errors on ImageNet's {} images, and here are {}, so it cannot "
        "be set beside published figures",
        kImagesInImagenet, images_each);
  }
  return statistics;
}

}  // namespace starmoe
