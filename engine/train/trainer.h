#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "engine/io/checkpoint.h"
#include "engine/optim/optimizer.h"
#include "engine/tensor/snapshot.h"
#include "engine/train/callback.h"
#include "engine/train/gradient_watch.h"
#include "engine/train/loss_monitor.h"
#include "engine/train/spike_guard.h"
#include "engine/train/task.h"
#include "engine/train/train_config.h"

namespace starmoe {

// The one training loop. What differs between uses is a Task or a Callback.
//
// A step has two parts: the update, and then its report (evaluation, callbacks and logging). If a
// report fails, the checkpoint holds the step's metrics so far, and a resume makes the report
// again.
class Trainer {
 public:
  struct Hooks {
    std::vector<std::unique_ptr<Callback>> callbacks;
    int64_t save_every = 0;
    bool saves_best = false;  // The best has the highest valid_score, or else the lowest loss.
    // Writes a checkpoint. For the step of the newest one, only the counters need to be replaced.
    std::function<void(int64_t step, CheckpointContents)> save;
    // Deletes old checkpoints, except those of the `spared` steps. It waits until the newest is
    // known to be good, since finite weights may still overflow in the next step.
    std::function<void(const std::set<int64_t>& spared)> prune;
    // The signal on which this rank wants to stop, or 0. If any does, all do.
    std::function<int()> stop_signal;
    // Announces that this rank has left a step's report. After a failure it also returns whether
    // all ranks have, since only then can they save together.
    std::function<bool(int64_t step, bool failed)> sync_after_report;
  };

  // Allocates the parameters, in the optimizer's groups, and the optimizer's state.
  Trainer(const TrainConfig& config, const OptimizerConfig& optimizer, Parameters& parameters,
          Task& task);

  void Resume(const Checkpoint& checkpoint);

  // Takes another run's weights, optimizer state and position, but nothing of its history.
  void BranchFrom(const Checkpoint& checkpoint);

  // The next evaluation is then the best so far, whatever the checkpoint's score was.
  void ForgetBest() { best_step_ = 0; }

  Progress progress() const { return {step_, config_.steps}; }
  int64_t last_reported_step() const { return pending_metrics_ ? step_ - 1 : step_; }

  // Trains to the last step, or until told to stop; either way it ends with a checkpoint. Returns
  // the signal, or 0. It also saves before it passes on an error, unless training has diverged.
  // If `pauses` says so after a step, it returns 0 without saving, and may be called again.
  int Run(const Hooks& hooks, const std::function<bool()>& pauses = {});

  void SaveIfUnsaved(const Hooks& hooks);

  struct StepStats {
    double loss, aux_loss, tokens;  // The sums of all ranks' Task::StepResult.
    double gradient_norm;
    double learning_rate;
    int64_t sent_bytes;  // What this rank sent to the others.
  };

  // Takes one optimizer step. Throws, with no weight changed, if the loss or gradient is not
  // finite. The device is left working on the update, which gives the host time to start the next
  // step.
  StepStats Step(bool diagnose);

 private:
  void RunPasses(int64_t step, bool diagnose);
  StepStats Update(int64_t step, int64_t sent_before);
  void Skip(int64_t step, double loss, double gradient_norm);

  Metrics TrainOneStep(const Hooks& hooks);  // Also keeps the result in `pending_metrics_`.
  void WatchLoss(double loss, const Hooks& hooks);
  void WarnOfBlowUp(std::string_view when) const;
  // Reports and saves. Returns the signal to stop on, or 0.
  int ReportAndSave(const Metrics& metrics, const Hooks& hooks);
  void Report(Metrics metrics, const Hooks& hooks);
  void TrackBest(Metrics& metrics);
  void Save(const Hooks& hooks);
  void SaveAfterFailure(const Hooks& hooks);
  void WriteState(const Hooks& hooks);

  bool IsDue(int64_t step, int64_t every) const;
  bool Evaluates(int64_t step) const;

  TrainConfig config_;
  OptimizerConfig optimizer_config_;
  Parameters& parameters_;
  Task& task_;
  std::unique_ptr<Optimizer> optimizer_;
  int64_t step_ = 0;
  int64_t samples_ = 0;
  int64_t skipped_steps_ = 0;
  SpikeGuard spike_guard_;
  std::optional<Snapshot> state_before_step_;  // It is taken only if the step may be skipped.
  GradientWatch gradient_watch_;
  std::optional<Metrics> pending_metrics_;
  // The time and the tokens that the steps since the last logged one took.
  double unlogged_seconds_ = 0, unlogged_tokens_ = 0;

  // The steps of three checkpoints; 0 for none.
  int64_t saved_step_ = 0;
  int64_t best_step_ = 0;
  int64_t healthy_step_ = 0;  // The newest that an ordinary loss has followed.
  double best_score_ = 0;
  LossMonitor monitor_;
  int64_t warned_step_ = -1;  // A blow-up is announced once for each healthy checkpoint.
};

}  // namespace starmoe
