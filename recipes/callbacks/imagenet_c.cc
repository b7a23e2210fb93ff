// Logs the trained model's accuracy on corrupted images, without adaptation and with it.
#include "recipes/callbacks/registry.h"
#include "recipes/tasks/image_classification/images.h"

namespace starmoe {
namespace {

struct ImagenetCConfig final : CallbackConfig {
  std::string data;
  std::vector<int64_t> severities;
  int64_t limit = 0;
  int64_t batch_size = kUsualBatchSize;
  double adapt_rate = kDefaultAdaptationRate;
  bool skip_broken = false;

  void Describe(Fields& f) override {
    f.Add("data", data, "A folder of CORRUPTION/SEVERITY/CLASS.").AsPath();
    f.Require(!data.empty(), "data", "must name the corrupted images");
    f.Add("severities", severities, "The severities to score. Default: all that are there.");
    f.Add("limit", limit, "The most images of each set, over all classes; 0 for all.").AtLeast(0);
    f.Add("batch_size", batch_size, "Images at a time, over all ranks.").Between(1, 1 << 16);
    f.Add("adapt_rate", adapt_rate,
          "The step size of a router that can adapt; 0 scores without adaptation only.")
        .AtLeast(0);
    f.Add("skip_broken", skip_broken, "Leave out broken images, and name and count them.");
  }

  std::string OnlyForTask() const override { return "image_classification"; }
  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override;
};

class ImagenetC final : public Callback {
 public:
  ImagenetC(ImagenetCConfig config, const Model& model)
      : config_(std::move(config)),
        model_(model),
        sets_(ChooseCorruptedSets(config_.data, config_.severities)) {
    // An empty set, labels that do not fit or a broken image should not wait for the end.
    for (const CorruptedSet& set : sets_) {
      const Examples examples = Open(set, /*skip_broken=*/false);
      if (!config_.skip_broken) CheckReadable(examples, model.device().mesh());
      inputs_[fmt::format("imagenet_c/{}/{}", set.corruption, set.severity)] =
          examples.content_hash();
    }
  }

  std::map<std::string, uint64_t> Inputs() const override { return inputs_; }

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (progress.step < progress.steps) return;
    const Snapshot trained(AdaptedState(model_.routers()));
    Log("imagenet_c", {}, trained, metrics);
    if (!AdaptedState(model_.routers()).empty() && config_.adapt_rate > 0)
      Log("imagenet_c_adapted", {config_.adapt_rate}, trained, metrics);
  }

 private:
  Examples Open(const CorruptedSet& set, bool skip_broken) const {
    ImageSet images = OpenImages(set.folder, skip_broken);
    ThinOut(images, config_.limit);
    return CorruptedExamples(std::move(images), model_.config());
  }

  void Log(const char* name, const Adaptation& adaptation, const Snapshot& trained,
           Metrics& metrics) const {
    std::vector<double> accuracies;
    int64_t images_each = 0;
    for (const CorruptedSet& set : sets_) {
      const Examples examples = Open(set, config_.skip_broken);
      images_each = examples.size;
      accuracies.push_back(
          examples.Score(Predict(model_, examples, config_.batch_size, {adaptation}).values).score);
      trained.Restore();
      metrics.Set(fmt::format("{}/{}/{}", name, set.corruption, set.severity), accuracies.back());
    }
    for (const Statistic& statistic : SummarizeCorruptions(sets_, accuracies, images_each)) {
      metrics.Set(fmt::format("{}/{}", name, statistic.name), statistic.value);
    }
  }

  ImagenetCConfig config_;
  const Model& model_;
  std::vector<CorruptedSet> sets_;
  std::map<std::string, uint64_t> inputs_;
};

std::unique_ptr<Callback> ImagenetCConfig::NewCallback(const CallbackContext& context) const {
  return std::make_unique<ImagenetC>(*this, context.task.model());
}

}  // namespace

std::unique_ptr<CallbackConfig> NewImagenetCConfig() { return std::make_unique<ImagenetCConfig>(); }

}  // namespace starmoe
