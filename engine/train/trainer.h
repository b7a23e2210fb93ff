#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/io/checkpoint.h"
#include "engine/optim/adamw.h"
#include "engine/train/callback.h"
#include "engine/train/task.h"
#include "engine/train/train_config.h"

namespace starmoe {

// The one training loop. What differs between uses is a Task or a Callback.
class Trainer {
 public:
  struct Hooks {
    std::vector<std::unique_ptr<Callback>> callbacks;
    int64_t save_every = 0;
    bool saves_best = false;  // By valid_score if the task has one, and otherwise by valid_loss.
    std::function<void(int64_t step, CheckpointContents)> save;
    // Called once the newest checkpoint is known to be good: finite weights may still overflow in
    // the next step, and then an older one is needed. It is told which step's to spare.
    std::function<void(int64_t best_step)> prune;
    // The signal on which this rank wants to stop, or 0. If any does, all do.
    std::function<int()> stop_signal;
  };

  // The parameters must be allocated for training.
  Trainer(const TrainConfig& config, const OptimizerConfig& optimizer, Parameters& parameters,
          Task& task);

  void Resume(const Checkpoint& checkpoint);

  Progress progress() const { return {step_, config_.steps}; }

  // To the last step, or until told to stop; either way it ends with a checkpoint. Returns the
  // signal, or 0.
  int Run(const Hooks& hooks);

  struct StepReport {
    double loss, aux_loss, tokens;  // As in Task::StepResult, over all ranks.
    double gradient_norm;
    double learning_rate;
    int64_t sent_bytes;  // By this rank.
  };

  // One optimizer step. Throws, with no weight changed, if the loss or gradient is not finite.
  // The device is left working on the update, which gives the host time to start the next step.
  StepReport Step(bool diagnose);

 private:
  void RunPasses(int64_t step, bool diagnose);
  bool IsDue(int64_t step, int64_t every) const;
  bool EndsEpoch(int64_t step) const;
  void TrackBest(Metrics& metrics);
  void Save(const Hooks& hooks) const;

  TrainConfig config_;
  OptimizerConfig optimizer_config_;
  Parameters& parameters_;
  Task& task_;
  AdamW optimizer_;
  int64_t step_ = 0;
  int64_t samples_ = 0;
  int64_t best_step_ = 0;
  double best_score_ = 0;
};

}  // namespace starmoe
