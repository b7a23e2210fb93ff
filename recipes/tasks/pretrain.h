#pragma once

#include <functional>
#include <optional>

#include "data/text/token_loader.h"
#include "data/text/tokenizer.h"
#include "engine/train/task.h"
#include "layers/models/llama.h"

namespace starmoe {

struct TokenSource {
  int64_t samples = 0;
  std::function<TokenBatch(int64_t position, int64_t count)> get;
};

struct PretrainData {
  int64_t seq_len;
  TokenSource train;
  TokenSource valid;  // May have no samples.
  const Tokenizer* tokenizer = nullptr;
};

// Next-token prediction.
class PretrainTask final : public Task {
 public:
  PretrainTask(const Llama& model, PretrainData data) : model_(model), data_(std::move(data)) {}

  void Forward(const MicroBatch& batch) override;
  StepResult FinishStep() override;
  void Diagnose(Metrics& metrics) override;
  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;

  const Llama& model() const { return model_; }
  const PretrainData& data() const { return data_; }

 private:
  // The batch's mean loss, which joins the objective with `weight` if a tape is recording.
  Tensor Loss(const TokenBatch& batch, const Pass& pass, double weight) const;

  const Llama& model_;
  PretrainData data_;
  std::optional<RouteDriver> driver_;
  RouteLog log_;

  // Of the step under way. The sums stay on the device, so that no micro-batch waits for it.
  int64_t step_ = 0;
  int64_t tokens_ = 0;
  Tensor loss_, aux_loss_;
};

}  // namespace starmoe
