#pragma once

#include <functional>
#include <memory>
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
  TokenSource valid;                           // May have no samples.
  std::shared_ptr<const Tokenizer> tokenizer;  // May be null.
};

// Next-token prediction.
class PretrainTask final : public Task {
 public:
  PretrainTask(const Llama& model, PretrainData data, uint64_t seed)
      : model_(model), data_(std::move(data)), seed_(seed) {}

  void Forward(const MicroBatch& batch) override;
  StepResult FinishStep() override;
  void UpdateState() override { routes_->UpdateRouters(); }
  void Diagnose(Metrics& metrics) override { routes_->Report(metrics); }
  void Evaluate(int64_t micro_batch_size, Metrics& metrics) override;

  const Llama& model() const { return model_; }
  const PretrainData& data() const { return data_; }

 private:
  // The batch's mean loss, which joins the objective with `weight` if a tape is recording.
  Tensor Loss(const TokenBatch& batch, const Pass& pass, double weight) const;

  const Llama& model_;
  PretrainData data_;
  uint64_t seed_;

  // Of the step under way. The sums stay on the device, so that no micro-batch waits for it.
  std::unique_ptr<RouteStep> routes_;
  std::optional<RouteDriver> driver_;
  int64_t tokens_ = 0;
  Tensor loss_, aux_loss_;
};

}  // namespace starmoe
