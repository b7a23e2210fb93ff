#include "recipes/tasks/examples.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "data/core/sample_order.h"
#include "data/labelled/labels.h"
#include "data/tables/cells.h"
#include "data/vision/image_content.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"
#include "engine/base/tasks.h"

namespace starmoe {
namespace {

template <typename T>
uint64_t HashOf(const std::vector<T>& values, uint64_t seed) {
  return Hash(std::as_bytes(std::span(values)), seed);
}

[[noreturn]] void RejectLabels(const std::string& name, const std::vector<std::string>& labels,
                               const ModelConfig& model) {
  Reject(
      "the labels of {} ({}) do not tell which of the model's outputs ({}) is which; a class list "
      "(--classes, or data.classes) has the data's label for each output, one a line",
      name, ListedLabels(labels), ListedLabels(model.labels));
}

std::vector<int32_t> RequireMatch(const std::string& name, const std::vector<std::string>& labels,
                                  const ModelConfig& model) {
  std::vector<int32_t> outputs = MatchLabels(labels, model.labels);
  if (outputs.empty()) RejectLabels(name, labels, model);
  if (KeyOfLabel(labels[0]) != KeyOfLabel(model.labels[outputs[0]]) && !IsImagenet(labels)) {
    Inform("the labels of {} meet the model's outputs by number or in order: {} is output {} ({})",
           name, labels.back(), outputs.back(), model.labels[outputs.back()]);
  }
  return outputs;
}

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

uint64_t ContentHash(const LabelledTexts& texts) {
  uint64_t hash = 0;
  for (const LabelledText& example : texts.examples) {
    hash = Hash(example.text, hash);
    if (example.pair) hash = Hash(*example.pair, hash);
    if (!texts.has_targets) continue;
    hash = texts.labels.empty() ? HashOf(std::vector{example.target}, hash)
                                : Hash(texts.labels[static_cast<size_t>(example.target)], hash);
  }
  return hash;
}

// Shuffles, sorts by target, and keeps evenly spaced ones.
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

Segmented Encode(const LabelledText& example, const Tokenizer& tokenizer, int64_t seq_len,
                 const ModelConfig& model) {
  Segmented tokens = tokenizer.EncodeSegments(example.text, example.pair, seq_len);
  if (const int32_t id = std::ranges::max(tokens.ids); id >= model.vocab_size) {
    Reject("the tokenizer gives the id {}, but model.vocab_size is {}", id, model.vocab_size);
  }
  const auto last_segment = static_cast<int32_t>(model.segments - 1);
  for (int32_t& segment : tokens.segments) segment = std::min(segment, last_segment);
  return tokens;
}

}  // namespace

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

Examples TextExamples(const LabelledTexts& texts, MetricSet metrics, const Tokenizer& tokenizer,
                      int64_t seq_len, const ModelConfig& model) {
  Examples set{.name = texts.name, .size = std::ssize(texts.examples), .metrics = metrics};
  if (!texts.labels.empty()) {
    set.outputs = RequireMatch(texts.name, texts.labels, model);
  } else if (!model.IsRegression()) {
    Reject("{} is for regression, but the model's labels are {}", texts.name,
           ListedLabels(model.labels));
  }
  const auto encoded = std::make_shared<std::vector<Segmented>>();
  for (const LabelledText& example : texts.examples) {
    const Segmented& tokens = encoded->emplace_back(Encode(example, tokenizer, seq_len, model));
    set.tokens += std::ssize(tokens.ids);
    set.fingerprint = HashOf(tokens.ids, set.fingerprint);
    if (!texts.has_targets) continue;
    set.targets.push_back(set.outputs.empty() ? example.target
                                              : set.outputs[static_cast<size_t>(example.target)]);
  }
  set.fingerprint = HashOf(set.targets, set.fingerprint);
  set.content_hash = [hash = ContentHash(texts)] { return hash; };
  set.load = [encoded](std::span<const Examples::Draw> draws) {
    ClassifierInput input;
    for (const Examples::Draw& draw : draws) {
      const auto& [ids, segments] = (*encoded)[draw.example];
      input.lengths.push_back(std::ssize(ids));
      input.ids.insert(input.ids.end(), ids.begin(), ids.end());
      input.segments.insert(input.segments.end(), segments.begin(), segments.end());
    }
    return input;
  };
  return set;
}

Examples ImageExamples(ImageSet images, const ImageOptions& options, const ModelConfig& model) {
  Examples set{.name = images.folder, .size = std::ssize(images.images)};
  set.tokens = set.size * model.context;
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
    return ClassifierInput::OfImages(LoadPixels(*shared, wanted, options), image);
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

ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers) {
  const Filter filter =
      image.filter == ImageConfig::Filter::kBicubic ? Filter::kBicubic : Filter::kBilinear;
  return {.framing = {image.size, image.resize, image.keep_aspect, filter},
          .workers = workers > 0 ? workers : ThreadCount()};
}

std::vector<int64_t> ThinOut(ImageSet& images, int64_t most) {
  return KeepStratified(images.images, most, &ImageSet::Entry::label);
}

std::vector<int64_t> ThinOut(LabelledTexts& texts, int64_t most) {
  if (!texts.has_targets && most > 0 && most < std::ssize(texts.examples)) {
    texts.examples.resize(most);
  }
  return KeepStratified(texts.examples, most, &LabelledText::target);
}

}  // namespace starmoe
