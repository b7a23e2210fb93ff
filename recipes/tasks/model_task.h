#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "data/text/tokenizer.h"
#include "engine/train/task.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

// A task under way. This class drives the routers for every task, and is what callbacks see of it.
class ModelTask : public Task {
 public:
  void Forward(const MicroBatch& batch) final;
  StepResult CollectLosses() final;
  void UpdateState() final { routes_->UpdateRouters(); }
  void Diagnose(Metrics& metrics) final { routes_->Report(metrics); }

  // The interceptor sees every training pass from now on.
  void InterceptSelections(RouteDriver::Interceptor interceptor) {
    interceptor_ = std::move(interceptor);
  }

  const Model& model() const { return model_; }
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }  // May be null.
  virtual bool HasValid() const = 0;

  // The held-out samples if there are any, and otherwise those for training.
  virtual Samples HeldOutSamples() const = 0;
  Sources HeldOutSources(SourceBudget budget) const {
    return DrawSources(model_, HeldOutSamples(), budget);
  }

 protected:
  struct BatchLoss {
    Tensor mean;
    int64_t tokens;
  };

  ModelTask(const Model& model, std::shared_ptr<const Tokenizer> tokenizer, uint64_t seed)
      : model_(model), tokenizer_(std::move(tokenizer)), seed_(seed) {}

  // Adds what every evaluation says of the routers.
  void ReportRouting(double experts_per_token, Metrics& metrics) const;

  // Also adds batch.share times the mean to the objective.
  virtual BatchLoss TrainingLoss(const MicroBatch& batch, const Pass& pass) = 0;

 private:
  const Model& model_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  uint64_t seed_;
  RouteDriver::Interceptor interceptor_;

  // These belong to the step under way. The sums stay on the device, so that no micro-batch waits
  // for it.
  std::unique_ptr<RouteStep> routes_;
  std::optional<RouteDriver> driver_;
  int64_t tokens_ = 0;
  Tensor loss_, aux_loss_;
};

}  // namespace starmoe
