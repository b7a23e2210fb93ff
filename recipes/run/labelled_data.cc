#include <algorithm>
#include <cmath>

#include "data/glue/glue.h"
#include "data/labelled/labels.h"
#include "data/vision/image_content.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/scalars.h"
#include "recipes/run/held_out.h"
#include "recipes/run/run_data.h"
#include "recipes/run/run_folder.h"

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

// What the run that is being continued has settled. It goes on as it began, also where a new run
// would be refused or would choose otherwise.
class RunSoFar {
 public:
  explicit RunSoFar(const Recipe& recipe) {
    if (!CheckpointsOf(recipe.out).HasAny()) return;
    if (!std::filesystem::exists(Path(recipe.out) / kRecipeFile)) return;
    const ConfigNode saved = ReadSavedRecipe(recipe.out);
    if (const ConfigNode* node = saved.Find("model.labels")) Decode(*node, "model.labels", labels_);
  }

  bool exists() const { return !labels_.empty(); }
  const Labels& labels() const { return labels_; }

 private:
  Labels labels_;
};

// A head that knows the data's labels by name keeps its own, and their order. Otherwise numbers go
// by value, so that the label 10 meets output 10 of a head that is kept.
Labels SettleLabels(const Labels& head, const Labels& data, const std::string& name,
                    const RunSoFar& run) {
  if (data.empty()) return head.size() == 1 ? head : Labels{"value"};
  if (data.size() == 1) Reject("{} has only one label, {}", name, data[0]);
  if (!MatchNames(data, head).empty()) return head;
  if (run.labels() == data) return data;
  if (!head.empty())
    Inform("model.labels lacks some of {}, so it takes those {}", name, data.size());
  return InNumericOrder(data);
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
  const Examples &train = data.examples.train, &valid = data.examples.valid;
  data.inputs[kTrainInput] = {train.name, train.content_hash()};
  if (valid.size > 0) data.RecordValid(valid.name, valid.content_hash());
  return data;
}

struct TextFiles {
  std::vector<Path> train, valid;
};

TextFiles FindTextFiles(const GlueTask* task, const FilesConfig& files) {
  if (task == nullptr) return {Paths(files.train), Paths(files.valid)};
  const Path train = ExpandHome(files.train[0]);
  TextFiles found{GlueFiles(*task, train, Split::kTrain)};
  if (!files.valid.empty()) {
    found.valid = GlueFiles(*task, ExpandHome(files.valid[0]), Split::kDev);
  } else if (files.valid_fraction == 0 && HasGlueSplit(*task, train, Split::kDev)) {
    found.valid = GlueFiles(*task, train, Split::kDev);
  }
  return found;
}

// Returns the training set and the held-out one, which may be empty.
std::pair<LabelledTexts, LabelledTexts> ReadTextSets(const Recipe& recipe, const GlueTask* task,
                                                     const TextFiles& files, const RunSoFar& run) {
  const auto read = [&](const std::vector<Path>& paths, const Labels& labels, Known known) {
    LabelledTexts texts = task != nullptr ? ReadGlueFiles(*task, paths)
                                          : ReadTable(paths, recipe.data.texts.columns,
                                                      Targets::kRequired, labels, known);
    if (!texts.has_targets) Reject("{} has no labels", texts.name);
    return texts;
  };
  LabelledTexts train =
      read(files.train, run.exists() ? run.labels() : recipe.model.labels, Known::kSome);
  LabelledTexts valid;
  if (!files.valid.empty()) valid = read(files.valid, train.labels, Known::kAll);
  if (const double fraction = recipe.data.files.valid_fraction; fraction > 0) {
    valid = {train.name, train.labels, true, HoldOut(train.examples, fraction)};
  }
  ThinOut(valid, recipe.data.valid_samples);
  return {std::move(train), std::move(valid)};
}

RunData TextRunData(const Recipe& recipe, const GlueTask* task, const TextFiles& files,
                    std::shared_ptr<const Tokenizer> tokenizer, const RunSoFar& run) {
  const auto [train, valid] = ReadTextSets(recipe, task, files, run);
  const MetricSet metrics = task != nullptr        ? task->metrics
                            : train.labels.empty() ? MetricSet::kCorrelation
                                                   : MetricSet::kAccuracy;
  ModelConfig model = recipe.model;
  if (model.vocab_size == 0) model.vocab_size = tokenizer->vocab_size();
  // A submission has no name for an output beyond the task's own.
  if (task != nullptr && model.labels.size() > std::max<size_t>(train.labels.size(), 1)) {
    model.labels.clear();
  }
  model.labels = SettleLabels(model.labels, train.labels, train.name, run);
  ClassifyData data{TextExamples(train, metrics, *tokenizer, recipe.data.seq_len, model)};
  if (!valid.examples.empty())
    data.valid = TextExamples(valid, metrics, *tokenizer, recipe.data.seq_len, model);
  data.tokenizer = std::move(tokenizer);
  return Assemble(recipe, model, std::move(data));
}

ImageSet OpenRunImages(const std::string& folder, const ImagesConfig& config, const RunSoFar& run) {
  if (!run.exists()) return OpenImages(ExpandHome(folder), config.skip_broken);
  ImageSet images = ListImages(ExpandHome(folder));
  if (!images.unlabelled.empty()) {
    Warn("{} has images outside its class folders, such as {}; they stay out of this run", folder,
         images.unlabelled[0]);
  }
  if (config.skip_broken) SkipBrokenImages(images);
  return images;
}

// The list must name the folders, unless the run began by taking them in order.
void FitToClassList(const Labels& list, ImageSet& train, ImageSet& valid, const RunSoFar& run) {
  if (!MatchNames(train.classes, list).empty()) return;
  if (run.labels() != list || train.classes.size() != list.size()) {
    Reject("data.classes ({}) must name each class folder of {} ({})", ListedLabels(list),
           train.folder.string(), ListedLabels(train.classes));
  }
  if (valid.classes == train.classes) valid.classes = list;
  train.classes = list;
}

RunData ImageRunData(const Recipe& recipe, ImageSet train, ImageSet valid, const RunSoFar& run) {
  const ImagesConfig& config = recipe.data.images;
  ThinOut(valid, recipe.data.valid_samples);
  ModelConfig model = recipe.model;
  if (config.classes.empty()) {
    model.labels = SettleLabels(model.labels, train.classes, train.folder, run);
  } else {
    model.labels = ReadClassList(config.classes);
    FitToClassList(model.labels, train, valid, run);
  }
  const ImageOptions plain = PlainImageOptions(model.image, config.workers);
  ImageOptions augmented = plain;
  augmented.augmentation = config.augmentation;
  augmented.seed = recipe.seed;
  ClassifyData data{ImageExamples(std::move(train), augmented, model)};
  if (!valid.images.empty()) data.valid = ImageExamples(std::move(valid), plain, model);
  return Assemble(recipe, model, std::move(data));
}

}  // namespace

RunData OpenLabelledTexts(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer) {
  const DataConfig& config = recipe.data;
  if (config.files.train.empty()) Reject("data.train must name the labelled texts to train on");
  if (!tokenizer) Reject("data.tokenizer must name a tokenizer, unless model.init_from has one");
  const GlueTask* task = FindGlueTask(config.texts.task);
  const RunSoFar run(recipe);
  TextFiles files = FindTextFiles(task, config.files);
  std::vector<Input> rest(files.train.begin(), files.train.end());
  CheckNoFileRepeats(recipe, rest);
  const std::vector<Input> held_out =
      RemoveHeldOut(rest, std::vector<Input>(files.valid.begin(), files.valid.end()));
  const bool keeps_held_out = !held_out.empty() && TrainsOnHeldOutFiles(recipe);
  if (!held_out.empty() && !keeps_held_out) {
    AnnounceHeldOut(held_out[0].path, held_out.size(), rest.size());
    files.train.clear();
    for (const Input& input : rest) files.train.push_back(input.path);
  }
  RunData data = TextRunData(recipe, task, files, std::move(tokenizer), run);
  data.trains_on_held_out = keeps_held_out;
  return data;
}

RunData OpenLabelledImages(const Recipe& recipe) {
  const FilesConfig& files = recipe.data.files;
  if (files.train.empty())
    Reject("data.train must name a folder with a folder of images for each class");
  const RunSoFar run(recipe);
  ImageSet train = OpenRunImages(files.train[0], recipe.data.images, run), valid;
  if (!files.valid.empty()) valid = OpenRunImages(files.valid[0], recipe.data.images, run);
  if (files.valid_fraction > 0)
    valid = {train.folder, train.classes, HoldOut(train.images, files.valid_fraction)};

  ImageSet rest = WithoutFilesOf(train, valid);
  const size_t held_out = train.images.size() - rest.images.size();
  const bool keeps_held_out = held_out > 0 && TrainsOnHeldOutFiles(recipe);
  if (held_out > 0 && !keeps_held_out) AnnounceHeldOut(valid.folder, held_out, rest.images.size());
  RunData data =
      ImageRunData(recipe, std::move(keeps_held_out ? train : rest), std::move(valid), run);
  data.trains_on_held_out = keeps_held_out;
  return data;
}

}  // namespace starmoe
