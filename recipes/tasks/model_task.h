#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "data/text/token_loader.h"
#include "data/text/tokenizer.h"
#include "engine/train/task.h"
#include "layers/models/model.h"
#include "recipes/tasks/sources.h"

namespace starmoe {

// What every task does about its model's routers, and what callbacks may ask of any.
class ModelTask : public Task {
 public:
  void Forward(const MicroBatch& batch) final;
  StepResult FinishStep() final;
  void UpdateState() final { routes_->UpdateRouters(); }
  void Diagnose(Metrics& metrics) final { routes_->Report(metrics); }

  // For every training pass from now on.
  void InterceptSelections(RouteDriver::Interceptor interceptor) {
    interceptor_ = std::move(interceptor);
  }

  virtual const Model& model() const = 0;
  virtual const Tokenizer* tokenizer() const = 0;  // May be null.
  virtual bool HasValid() const = 0;

  // Passes one sample through the model and returns its tokens: a held-out sample if there are any,
  // and otherwise one for training. Nothing past the last.
  virtual std::optional<TokenBatch> RunSample(int64_t index, RouteDriver& driver) const = 0;

  // From the same set, to be run in batches and scored.
  virtual Sources HeldOutSources(SourceBudget budget) const = 0;

 protected:
  struct BatchLoss {
    Tensor mean;
    int64_t tokens;
  };

  explicit ModelTask(uint64_t seed) : seed_(seed) {}

  // Also adds batch.share times the mean to the objective.
  virtual BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) = 0;

 private:
  uint64_t seed_;
  RouteDriver::Interceptor interceptor_;

  // Of the step under way. The sums stay on the device, so that no micro-batch waits for it.
  std::unique_ptr<RouteStep> routes_;
  std::optional<RouteDriver> driver_;
  int64_t tokens_ = 0;
  Tensor loss_, aux_loss_;
};

}  // namespace starmoe
