// A label for each image, from a folder of images for each class.

#include "data/labelled/labels.h"
#include "data/vision/image_content.h"
#include "engine/base/message.h"
#include "recipes/tasks/classification/classification_config.h"
#include "recipes/tasks/held_out.h"
#include "recipes/tasks/image_classification/images.h"

namespace starmoe {
namespace {

// The list must name the folders, unless the run began by taking them in order.
void FitToClassList(const Labels& list, ImageSet& train, ImageSet& valid, const Labels& of_run) {
  if (!MatchNames(train.classes, list).empty()) return;
  if (of_run != list || train.classes.size() != list.size()) {
    Reject("data.classes ({}) must name each class folder of {} ({})", ListedLabels(list),
           train.folder.string(), ListedLabels(train.classes));
  }
  if (valid.classes == train.classes) valid.classes = list;
  train.classes = list;
}

EvaluationPlan PlanImages(const EvaluationConfig& config, const StoredModel& stored) {
  const ModelConfig model = Relabelled(config, stored);
  ImageSet images = OpenImages(config.data[0], config.skip_broken);
  const std::vector<int64_t> places = ThinOut(images, config.limit);
  const Examples examples = ImageExamples(std::move(images), PlainImageOptions(model.image), model);
  return {.jobs = {ScoringJob("imagenet", examples, places, config)}};
}

// The full set has millions of files, so each part is listed when its turn comes.
EvaluationPlan PlanCorruptions(const EvaluationConfig& config, const StoredModel& stored) {
  const std::vector<CorruptedSet> sets = ChooseCorruptedSets(config.data[0], config.severities);
  const ModelConfig labelled = Relabelled(config, stored);
  EvaluationPlan plan;
  for (const CorruptedSet& set : sets) {
    const auto run = [=](const Model& model, const PassOptions& options) {
      ImageSet images = OpenImages(set.folder, config.skip_broken);
      const std::vector<int64_t> places = ThinOut(images, config.limit);
      return ScoringJob("", CorruptedExamples(std::move(images), labelled), places, config)
          .run(model, options);
    };
    plan.jobs.push_back({fmt::format("{}/{}", set.corruption, set.severity), run});
    plan.grid.emplace_back(set.corruption, set.severity);
  }
  plan.summarize = [sets](const std::vector<TaskScores>& tasks) {
    std::vector<double> accuracies(tasks.size());
    std::ranges::transform(tasks, accuracies.begin(),
                           [](const TaskScores& task) { return task.statistics[0].value; });
    return SummarizeCorruptions(sets, accuracies, tasks[0].count);
  };
  return plan;
}

class ImageClassificationConfig final : public ClassificationConfig {
 public:
  bool Suits(const ModelConfig& model) const override { return model.ReadsImages(); }
  std::string ModelNoun() const override { return "a ViT"; }
  TokenizerUse UsesTokenizer() const override { return TokenizerUse::kNone; }
  void SetDefaults(const ModelConfig& model) override { seq_len = model.context; }

  void Describe(Fields& f) override {
    DescribeShared(f, "The training data: a folder with a folder of images for each class.",
                   /*takes_several=*/false);
    f.Add("classes", classes_, "A file that names the head's outputs. Default: the class folders.")
        .AsPath()
        .ChoosesHeldOutData(false);
    f.Add("least_crop_area", augmentation_.least_area,
          "The least share of an image that a random resized crop keeps; 1 for no such crop.")
        .Above(0)
        .AtMost(1)
        .Affects(Impact::kResult)
        .ChoosesHeldOutData(false);
    f.Add("flip", augmentation_.flip, "Mirror half of the training images.")
        .Affects(Impact::kResult)
        .ChoosesHeldOutData(false);
    f.Add("skip_broken", skip_broken_,
          "Read every image first, and leave out those that are broken. Otherwise one stops the "
          "run.");
    f.Add("workers", workers_, "Threads that decode images; 0 for as many as compute.")
        .Between(0, 1024)
        .ChoosesHeldOutData(false);
  }

  TaskData Open(const TaskContext& context, std::unique_ptr<Tokenizer>) const override {
    if (train.empty())
      Reject("data.train must name a folder with a folder of images for each class");
    const Labels of_run = LabelsOfRun(context.out);
    ImageSet trained = OpenFolder(train[0], of_run), held_out;
    if (!valid.empty()) held_out = OpenFolder(valid[0], of_run);
    if (valid_fraction > 0)
      held_out = {trained.folder, trained.classes, HoldOut(trained.images, valid_fraction)};
    ImageSet rest = WithoutFilesOf(trained, held_out);
    const size_t shared = trained.images.size() - rest.images.size();
    const bool keeps_held_out = shared > 0 && TrainsOnHeldOutFiles(*this, context.out);
    if (shared > 0 && !keeps_held_out) AnnounceHeldOut(held_out.folder, shared, rest.images.size());
    if (!keeps_held_out) trained = std::move(rest);
    ThinOut(held_out, valid_samples);

    ModelConfig model = context.model;
    if (classes_.empty()) {
      model.labels = SettleLabels(model.labels, trained.classes, trained.folder, of_run);
    } else {
      model.labels = ReadClassList(classes_);
      FitToClassList(model.labels, trained, held_out, of_run);
    }
    const ImageOptions plain = PlainImageOptions(model.image, workers_);
    ImageOptions augmented = plain;
    augmented.augmentation = augmentation_;
    augmented.seed = context.seed;
    const Examples first = ImageExamples(std::move(trained), augmented, model);
    TaskData data =
        Assemble(context, model, first,
                 held_out.images.empty() ? Examples() : ImageExamples(held_out, plain, model));
    data.trains_on_held_out = keeps_held_out;
    return data;
  }

  // The images are windows on one run of noise, as drawing each would take longer than a GPU's
  // step.
  TaskData RandomData(const TaskContext& context) const override {
    constexpr int64_t kWindows = 4099;
    const int64_t area = context.model.image.size * context.model.image.size;
    const Random random(context.seed, "random data");
    std::vector<int32_t> noise(area + kWindows);
    for (size_t i = 0; i < noise.size(); ++i)
      noise[i] = static_cast<int32_t>(random.Bits(i) & 0xffffff);
    const auto load = [=, image = context.model.image](std::span<const Examples::Draw> draws) {
      std::vector<int32_t> pixels;
      pixels.reserve(draws.size() * area);
      for (const Examples::Draw& draw : draws) {
        const auto window = noise.begin() + draw.position % kWindows;
        pixels.insert(pixels.end(), window, window + area);
      }
      return ModelInput::OfImages(std::move(pixels), image);
    };
    return WithRandomTargets(context, {.load = load});
  }

  std::vector<EvaluationKind> Evaluations() const override {
    return {{"imagenet", {"imagenet"}, PlanImages},
            {"imagenet_c", {"imagenet_c"}, PlanCorruptions}};
  }

  void PrepareProbe(EvaluationConfig& config, const StoredModel& stored) const override {
    if (!config.tasks.empty()) Reject("--task is for a text classifier");
    config.tasks = {"imagenet"};
    config.seq_len = stored.context();
  }

 private:
  ImageSet OpenFolder(const std::string& folder, const Labels& of_run) const {
    if (of_run.empty()) return OpenImages(ExpandHome(folder), skip_broken_);
    ImageSet images = ListImages(ExpandHome(folder));
    if (!images.unlabelled.empty()) {
      Warn("{} has images outside its class folders, such as {}; they stay out of this run", folder,
           images.unlabelled[0]);
    }
    if (skip_broken_) SkipBrokenImages(images);
    return images;
  }

  std::string classes_;
  Augmentation augmentation_;
  bool skip_broken_ = false;
  int64_t workers_ = 0;
};

}  // namespace

std::unique_ptr<TaskConfig> NewImageClassificationConfig() {
  return std::make_unique<ImageClassificationConfig>();
}

}  // namespace starmoe
