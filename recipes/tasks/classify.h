#pragma once

#include "data/core/prefetcher.h"
#include "data/core/sample_order.h"
#include "recipes/tasks/examples.h"
#include "recipes/tasks/model_task.h"

namespace starmoe {

struct ClassifyData {
  Examples train;
  Examples valid;  // May be empty.
  bool shuffle = true;
  double label_smoothing = 0;
  std::shared_ptr<const Tokenizer> tokenizer;  // Null for images.
};

// A label for each text or image, by cross-entropy; or a value, by squared error.
class ClassifyTask final : public ModelTask {
 public:
  ClassifyTask(const Classifier& model, ClassifyData data, uint64_t seed);

  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;

  const Classifier& model() const override { return model_; }
  const Tokenizer* tokenizer() const override { return data_.tokenizer.get(); }
  bool HasValid() const override { return data_.valid.size > 0; }
  std::optional<TokenBatch> RunSample(int64_t index, RouteDriver& driver) const override;
  Sources HeldOutSources(SourceBudget budget) const override;

 private:
  using Draws = std::vector<Examples::Draw>;

  BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) override;
  Draws DrawsAt(int64_t position, int64_t count) const;

  const Classifier& model_;
  ClassifyData data_;
  SampleOrder order_;
  Prefetcher<Draws, ClassifierInput> inputs_;
};

}  // namespace starmoe
