#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "layers/models/llama.h"
#include "recipes/tasks/model_task.h"

namespace starmoe {

struct TokenSource {
  int64_t samples = 0;
  std::function<TokenBatch(int64_t position, int64_t count)> get;
};

struct PretrainData {
  int64_t seq_len;
  TokenSource train;
  TokenSource valid;                           // May have no samples.
  std::shared_ptr<const Tokenizer> tokenizer;  // May be null.
  int64_t valid_bytes = 0;  // The text that `valid` predicts; 0 if it is unknown.
};

// Next-token prediction.
class PretrainTask final : public ModelTask {
 public:
  PretrainTask(const Llama& model, PretrainData data, uint64_t seed)
      : ModelTask(seed), model_(model), data_(std::move(data)) {}

  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;

  const Llama& model() const override { return model_; }
  const Tokenizer* tokenizer() const override { return data_.tokenizer.get(); }
  bool HasValid() const override { return data_.valid.samples > 0; }
  std::optional<TokenBatch> RunSample(int64_t index, RouteDriver& driver) const override;
  Sources HeldOutSources(SourceBudget budget) const override;
  const PretrainData& data() const { return data_; }

 private:
  BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) override;

  // The batch's mean loss, which joins the objective with `weight` if a tape is recording.
  Tensor Loss(const TokenBatch& batch, const Pass& pass, double weight) const;

  const Llama& model_;
  PretrainData data_;
};

}  // namespace starmoe
