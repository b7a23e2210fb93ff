#pragma once

#include "data/core/prefetcher.h"
#include "recipes/tasks/classification/examples.h"
#include "recipes/tasks/model_task.h"

namespace starmoe {

// Learns a label for each text or image, by cross-entropy; or a value, by squared error.
class ClassifyTask final : public ModelTask {
 public:
  struct Data {
    Examples train;
    Examples valid;  // May be empty.
    bool shuffle;
    double label_smoothing;
  };

  ClassifyTask(const Model& model, Data data, std::shared_ptr<const Tokenizer> tokenizer,
               uint64_t seed);

  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;
  bool HasValid() const override { return data_.valid.size > 0; }
  Samples HeldOutSamples() const override {
    return (HasValid() ? data_.valid : data_.train).AsSamples();
  }

 private:
  using Draws = std::vector<Examples::Draw>;

  BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) override;
  Draws DrawsAt(int64_t position, int64_t count) const;

  Data data_;
  SampleOrder order_;
  Prefetcher<Draws, ModelInput> inputs_;
};

}  // namespace starmoe
