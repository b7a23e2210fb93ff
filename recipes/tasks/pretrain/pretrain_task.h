#pragma once

#include "recipes/tasks/model_task.h"

namespace starmoe {

// Sequences of one length. `get` gives consecutive ones, and goes on into later epochs.
struct TokenSamples {
  int64_t count = 0;
  std::function<TokenBatch(int64_t position, int64_t count)> get;
};

struct PretrainData {
  int64_t seq_len;
  TokenSamples train;
  TokenSamples valid;       // May have no samples.
  int64_t valid_bytes = 0;  // The text that `valid` predicts; 0 if it is unknown.
  double bayes_loss = NAN;  // The loss of the best possible model on `valid`, if that is known.
};

// The cross-entropy of the next token.
class PretrainTask final : public ModelTask {
 public:
  PretrainTask(const Model& model, PretrainData data, std::shared_ptr<const Tokenizer> tokenizer,
               uint64_t seed)
      : ModelTask(model, std::move(tokenizer), seed), data_(std::move(data)) {}

  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;
  bool HasValid() const override { return data_.valid.count > 0; }
  Samples HeldOutSamples() const override;

 private:
  BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) override;

  // Gives the batch's mean loss, which joins the objective with `weight` if a tape is recording.
  Tensor Loss(const TokenBatch& batch, const Pass& pass, double weight) const;

  PretrainData data_;
};

// Each text is one sequence of any length. A target of -1 is not predicted.
Samples TextSamples(int64_t count, const std::function<TokenBatch(int64_t)>& text);

}  // namespace starmoe
