#include "recipes/tasks/examples.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"
#include "engine/base/tasks.h"

namespace starmoe {
namespace {

std::string Listed(const std::vector<std::string>& labels) {
  constexpr size_t kShown = 4;
  return fmt::format("{} ({}{})", labels.size(),
                     fmt::join(std::span(labels).first(std::min(kShown, labels.size())), "; "),
                     labels.size() > kShown ? "; ..." : "");
}

template <typename T>
uint64_t HashOf(const std::vector<T>& values, uint64_t seed) {
  return Hash(std::as_bytes(std::span(values)), seed);
}

std::vector<int32_t> RequireMatch(const std::string& name, const std::vector<std::string>& labels,
                                  const ModelConfig& model, const char* advice) {
  std::vector<int32_t> outputs = MatchLabels(labels, model.labels);
  if (outputs.empty()) {
    Reject("the labels of {} are {}, which do not match the model's {}{}", name, Listed(labels),
           Listed(model.labels), advice);
  }
  if (!absl::EqualsIgnoreCase(labels[0], model.labels[outputs[0]])) {
    Warn("the labels of {}, {}, are taken in order for the model's {}", name, Listed(labels),
         Listed(model.labels));
  }
  return outputs;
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

std::vector<int32_t> MatchLabels(const std::vector<std::string>& data,
                                 const std::vector<std::string>& head) {
  std::map<std::string, int32_t> exactly, in_any_case;
  for (int32_t i = 0; i < std::ssize(head); ++i) {
    exactly.emplace(head[i], i);
    in_any_case.emplace(absl::AsciiStrToLower(head[i]), i);
  }
  std::vector<int32_t> outputs;
  for (const std::string& label : data) {
    const std::string lower = absl::AsciiStrToLower(label);
    if (!in_any_case.contains(lower)) continue;
    outputs.push_back(exactly.contains(label) ? exactly[label] : in_any_case[lower]);
  }
  if (outputs.size() == data.size()) return outputs;
  if (!outputs.empty() || data.size() != head.size()) return {};
  outputs.resize(data.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return outputs;
}

std::vector<double> Examples::AsLabels(std::span<const double> values) const {
  std::vector<double> labels(values.begin(), values.end());
  if (outputs.empty()) return labels;
  for (double& value : labels) {
    value = static_cast<double>(std::ranges::find(outputs, value) - outputs.begin());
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
    set.outputs = RequireMatch(texts.name, texts.labels, model, "");
  } else if (!model.IsRegression()) {
    Reject("{} is for regression, but the model's labels are {}", texts.name, Listed(model.labels));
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

// Reading every photo would take hours, so only their names enter the fingerprint.
Examples ImageExamples(ImageSet images, const ImageOptions& options, const ModelConfig& model) {
  Examples set{.name = images.folder, .size = std::ssize(images.images)};
  set.tokens = set.size * model.context;
  set.outputs = RequireMatch(set.name, images.classes, model,
                             "; a class list (--classes, or data.classes) can name its outputs");
  for (const ImageSet::Entry& image : images.images) {
    set.targets.push_back(set.outputs[image.label]);
    set.fingerprint = Hash(image.file, set.fingerprint);
  }
  set.load = [images = std::make_shared<const ImageSet>(std::move(images)), options,
              image = model.image](std::span<const Examples::Draw> draws) {
    std::vector<ImageDraw> wanted;
    for (const Examples::Draw& draw : draws) wanted.push_back({draw.example, draw.position});
    return ClassifierInput::OfImages(LoadPixels(*images, wanted, options), image);
  };
  return set;
}

ImageSet OpenImages(const Path& folder, bool skip_broken) {
  ImageSet images = ListImages(folder);
  const int64_t broken = skip_broken ? DropBrokenImages(images) : 0;
  if (images.images.empty()) Reject("every image in {} is broken", folder.string());
  if (broken > 0)
    Warn("{}: skipping {} broken images, which leaves {}", folder.string(), broken,
         images.images.size());
  return images;
}

ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers) {
  const Filter filter =
      image.filter == ImageConfig::Filter::kBicubic ? Filter::kBicubic : Filter::kBilinear;
  return {.framing = {image.size, image.resize, image.keep_aspect, filter},
          .workers = workers > 0 ? workers : ThreadCount()};
}

void ThinOut(ImageSet& images, int64_t most) {
  const int64_t all = std::ssize(images.images);
  if (most == 0 || most >= all) return;
  for (int64_t i = 0; i < most; ++i) images.images[i] = images.images[i * all / most];
  images.images.resize(most);
}

}  // namespace starmoe
