#include <absl/strings/match.h>

#include <algorithm>
#include <cmath>

#include "data/glue/glue.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/run_data.h"

namespace starmoe {
namespace {

using Labels = std::vector<std::string>;

std::vector<Path> Paths(const std::vector<std::string>& names) {
  std::vector<Path> paths(names.size());
  std::ranges::transform(names, paths.begin(), ExpandHome);
  return paths;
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

// A head that knows the data's labels by name keeps its own, and their order.
Labels SettleLabels(const Labels& head, const Labels& data, const std::string& name) {
  if (data.empty()) return head.size() == 1 ? head : Labels{"value"};
  if (data.size() == 1) Reject("{} has only one label, {}", name, data[0]);
  const auto known = [&](const std::string& label) {
    return std::ranges::any_of(
        head, [&](const std::string& own) { return absl::EqualsIgnoreCase(own, label); });
  };
  if (std::ranges::all_of(data, known)) return head;
  if (!head.empty())
    Inform("model.labels lacks some of {}, so it takes those {}", name, data.size());
  return data;
}

RunData Assemble(const Recipe& recipe, const ModelConfig& model, ClassifyData examples) {
  examples.shuffle = recipe.data.shuffle;
  examples.label_smoothing = recipe.data.label_smoothing;
  RunData data{.vocab_size = model.vocab_size,
               .labels = model.labels,
               .name = fmt::format("data.train ({})", examples.train.name),
               .tokens = examples.train.tokens,
               .fingerprint = examples.train.fingerprint};
  data.examples = std::move(examples);
  return data;
}

struct TextSets {
  LabelledTexts train, valid;
  MetricSet metrics;
};

TextSets ReadGlueSets(const GlueTask& task, const FilesConfig& files) {
  const Path train = ExpandHome(files.train[0]);
  TextSets sets{ReadGlue(task, train, Split::kTrain), {}, task.metrics};
  if (!files.valid.empty()) {
    sets.valid = ReadGlue(task, ExpandHome(files.valid[0]), Split::kDev);
  } else if (files.valid_fraction == 0 && HasGlueSplit(task, train, Split::kDev)) {
    sets.valid = ReadGlue(task, train, Split::kDev);
  }
  return sets;
}

TextSets ReadTables(const TableColumns& columns, const FilesConfig& files) {
  TextSets sets{ReadTable(Paths(files.train), columns, Targets::kRequired),
                {},
                columns.regression ? MetricSet::kCorrelation : MetricSet::kAccuracy};
  if (files.valid.empty()) return sets;
  sets.valid = ReadTable(Paths(files.valid), columns, Targets::kRequired, sets.train.labels);
  return sets;
}

}  // namespace

RunData OpenLabelledTexts(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer) {
  const DataConfig& config = recipe.data;
  if (config.files.train.empty()) Reject("data.train must name the labelled texts to train on");
  if (!tokenizer) Reject("data.tokenizer must name a tokenizer, unless model.init_from has one");
  const GlueTask* task = FindGlueTask(config.texts.task);
  auto [train, valid, metrics] = task != nullptr ? ReadGlueSets(*task, config.files)
                                                 : ReadTables(config.texts.columns, config.files);
  for (const LabelledTexts* set : {&train, &valid}) {
    if (!set->has_targets) Reject("{} has no labels", set->name);
  }
  if (config.files.valid_fraction > 0) {
    valid = {train.name, train.labels, true, HoldOut(train.examples, config.files.valid_fraction)};
  }
  if (config.valid_samples > 0 && std::ssize(valid.examples) > config.valid_samples) {
    valid.examples.resize(config.valid_samples);
  }

  ModelConfig model = recipe.model;
  if (model.vocab_size == 0) model.vocab_size = tokenizer->vocab_size();
  // A submission has no name for an output beyond the task's own.
  if (task != nullptr && model.labels.size() > std::max<size_t>(train.labels.size(), 1)) {
    model.labels.clear();
  }
  model.labels = SettleLabels(model.labels, train.labels, train.name);
  ClassifyData data{TextExamples(train, metrics, *tokenizer, config.seq_len, model)};
  if (!valid.examples.empty())
    data.valid = TextExamples(valid, metrics, *tokenizer, config.seq_len, model);
  data.tokenizer = std::move(tokenizer);
  return Assemble(recipe, model, std::move(data));
}

RunData OpenLabelledImages(const Recipe& recipe) {
  const FilesConfig& files = recipe.data.files;
  const ImagesConfig& config = recipe.data.images;
  if (files.train.empty())
    Reject("data.train must name a folder with a folder of images for each class");
  ImageSet train = OpenImages(ExpandHome(files.train[0]), config.skip_broken), valid;
  if (!files.valid.empty()) valid = OpenImages(ExpandHome(files.valid[0]), config.skip_broken);
  if (files.valid_fraction > 0)
    valid = {train.folder, train.classes, HoldOut(train.images, files.valid_fraction)};
  ThinOut(valid, recipe.data.valid_samples);

  ModelConfig model = recipe.model;
  model.labels = config.classes.empty() ? SettleLabels(model.labels, train.classes, train.folder)
                                        : ReadClassList(config.classes);
  const ImageOptions plain = PlainImageOptions(model.image, config.workers);
  ImageOptions augmented = plain;
  augmented.augmentation = config.augmentation;
  augmented.seed = recipe.seed;
  ClassifyData data{ImageExamples(std::move(train), augmented, model)};
  if (!valid.images.empty()) data.valid = ImageExamples(std::move(valid), plain, model);
  return Assemble(recipe, model, std::move(data));
}

}  // namespace starmoe
