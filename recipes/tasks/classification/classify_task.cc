// Learns a label for each text or image, by cross-entropy; or a value, by squared error.

#include "data/core/prefetcher.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "recipes/tasks/classification/classification_config.h"
#include "recipes/tasks/classification/predict.h"

namespace starmoe {
namespace {

class ClassifyTask final : public ModelTask {
 public:
  struct Data {
    Examples train;
    Examples valid;  // May be empty.
    bool shuffle;
    double label_smoothing;
  };

  ClassifyTask(const Model& model, Data data, std::shared_ptr<const Tokenizer> tokenizer,
               uint64_t seed)
      : ModelTask(model, std::move(tokenizer), seed),
        data_(std::move(data)),
        order_(data_.train.size, data_.shuffle, seed),
        inputs_(data_.train.load) {
    model.device().allocator().ExpectVaryingSizes();
    // A broken file would otherwise be found only at the first evaluation.
    if (data_.valid.loads_files) CheckReadable(data_.valid, model.device().mesh());
  }

  bool HasValid() const override { return data_.valid.size > 0; }
  Samples HeldOutSamples() const override {
    return (HasValid() ? data_.valid : data_.train).AsSamples();
  }

  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override {
    if (!HasValid()) return;
    const Predictions result =
        Predict(model(), data_.valid, micro_batch_size * model().device().mesh().ranks);
    const Agreement agreement = data_.valid.Score(result.values);
    metrics.Set("valid_loss", std::reduce(result.losses.begin(), result.losses.end()) /
                                  static_cast<double>(data_.valid.size));
    metrics.Set("valid_score", agreement.score);
    for (const auto& [name, value] : agreement.metrics) metrics.Set("valid_" + name, value);
    ReportRouting(result.experts_per_token, metrics);
  }

 private:
  using Draws = std::vector<Examples::Draw>;

  Draws DrawsAt(int64_t position, int64_t count) const {
    Draws draws;
    for (int64_t at = position; at < position + count; ++at) draws.push_back({order_.At(at), at});
    return draws;
  }

  BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) override {
    const int64_t next = batch.first_sample + model().device().mesh().ranks * batch.samples;
    const Draws draws = DrawsAt(batch.first_sample, batch.samples);
    const ModelInput input = inputs_.Get(draws, DrawsAt(next, batch.samples));
    const Tensor logits = data_.train.Logits(model(), input, pass);
    const Tensor mean =
        Mean(ExampleLosses(logits, data_.train.TargetsOf(draws), data_.label_smoothing));
    Minimize(mean, static_cast<float>(batch.share));
    return {mean, std::ssize(input.ids)};
  }

  Data data_;
  SampleOrder order_;
  Prefetcher<Draws, ModelInput> inputs_;
};

}  // namespace

TaskData ClassificationConfig::Assemble(const TaskContext& context, const ModelConfig& model,
                                        const Examples& trained, const Examples& held_out,
                                        const std::shared_ptr<const Tokenizer>& used) const {
  const auto new_task = [used,
                         sets = ClassifyTask::Data{trained, held_out, shuffle, label_smoothing},
                         seed = context.seed](const Model& built) {
    return std::make_unique<ClassifyTask>(built, sets, used, seed);
  };
  TaskData data{new_task,
                used,
                model.vocab_size,
                model.labels,
                fmt::format("data.train ({})", trained.name),
                trained.size,
                trained.tokens,
                trained.fingerprint};
  data.inputs[kTrainInput] = {trained.name, trained.content_hash()};
  if (held_out.size > 0) data.RecordValid(held_out.name, held_out.content_hash(), held_out.size);
  return data;
}

}  // namespace starmoe
