#include "engine/train/trainer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <exception>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/metrics_log.h"
#include "engine/ops/collectives.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kBestScoreCounter = "best_score";  // It holds a double's bits.
constexpr const char* kHealthyStepCounter = "healthy_step";
constexpr const char* kSkippedCounter = "skipped_steps";
constexpr double kFailed = 1000;  // Ranks exchange this in place of a signal's number.

// Every step has these, so they alone are no reason to log it.
constexpr std::array kBasicMetrics = {"loss",  "aux_loss",     "grad_norm",
                                      "lr",    "sent_bytes",   "tokens_per_second",
                                      "epoch", kSkippedCounter};

void RequireFinite(const char* what, double value, int64_t step) {
  if (std::isfinite(value)) return;
  Fail(ErrorCode::kAborted,
       "training diverged: {} is not finite ({}) at step {}. Checkpoints are left as they were. "
       "Continue with a lower optimizer.lr; if that fails at once, remove the newest checkpoint",
       what, value, step);
}

bool HasDiverged(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == ErrorCode::kAborted;
  } catch (...) {
    return false;
  }
}

}  // namespace

Trainer::Trainer(const TrainConfig& config, const OptimizerConfig& optimizer,
                 Parameters& parameters, Task& task)
    : config_(config),
      optimizer_config_(optimizer),
      parameters_(parameters),
      task_(task),
      gradient_watch_(parameters) {
  for (const std::string& pattern : config.only) parameters.RequireMatch("train.only", pattern);
  for (const std::string& pattern : config.freeze) parameters.RequireMatch("train.freeze", pattern);
  for (const GroupConfig& group : optimizer.groups)
    parameters.RequireMatch("optimizer.groups", group.match);
  const auto is_frozen = [](const Parameters::Member& member) { return member.info.is_frozen; };
  if (std::ranges::all_of(parameters.declared(), is_frozen))
    Reject("train.freeze leaves nothing to train");
  parameters.Allocate(Parameters::Use::kTraining,
                      std::bind_front(&OptimizerConfig::GroupOf, &optimizer));
  optimizer_ = optimizer.rule->NewOptimizer(optimizer, parameters);
}

void Trainer::BranchFrom(const Checkpoint& checkpoint) {
  checkpoint.Load(parameters_.Stored());
  const NamedParts state = optimizer_->Stored();
  for (const auto& [name, part] : state) {
    if (checkpoint.Has(name)) continue;
    Reject("{} has no {}, as when that tensor was frozen; model.init_from takes the weights alone",
           checkpoint.folder().string(), name);
  }
  checkpoint.Load(state);
  parameters_.RoundMasters();
  step_ = checkpoint.Counter("step");
  samples_ = checkpoint.Counter("samples");
  skipped_steps_ = checkpoint.CounterOr(kSkippedCounter, 0);
  spike_guard_.Resume(checkpoint, parameters_.device());
}

void Trainer::Resume(const Checkpoint& checkpoint) {
  BranchFrom(checkpoint);
  saved_step_ = step_;
  best_step_ = checkpoint.CounterOr(kBestStepCounter, 0);
  best_score_ = std::bit_cast<double>(checkpoint.CounterOr(kBestScoreCounter, 0));
  healthy_step_ = checkpoint.CounterOr(kHealthyStepCounter, 0);
  monitor_.Resume(checkpoint);
  if (!checkpoint.HasFile(kMetricsFile)) return;
  VisitLoggedSteps(checkpoint.folder(),
                   [&](int64_t, const Metrics& metrics) { pending_metrics_ = metrics; });
}

void Trainer::RunPasses(int64_t step, bool diagnose) {
  const int64_t size = config_.micro_batch_size;
  const double share = static_cast<double>(size) / static_cast<double>(config_.batch_size);
  Device& device = parameters_.device();
  const int64_t round = size * device.mesh().ranks, own = size * device.mesh().rank;
  STARMOE_CHECK(config_.batch_size % round == 0);
  if (optimizer_config_.skip_spikes) state_before_step_.emplace(parameters_.State());
  for (int64_t first = 0; first < config_.batch_size; first += round) {
    device.communicator().NoteProgress();
    if (first + round == config_.batch_size) parameters_.ExpectLastPass();
    Tape tape;
    device.backend().RunPhase("forward", [&] {
      task_.Forward({step, samples_ + first + own, size, share, config_.recompute, diagnose,
                     config_.epoch_steps, optimizer_config_.schedule.At(step, config_.steps)});
    });
    device.backend().RunPhase("backward", [&] { tape.Backward(); });
  }
  parameters_.FinishGradients();
}

Trainer::StepStats Trainer::Step(bool diagnose) {
  const int64_t sent_before = parameters_.device().communicator().sent_bytes();
  RunPasses(step_ + 1, diagnose);
  return Update(step_ + 1, sent_before);
}

Trainer::StepStats Trainer::Update(int64_t step, int64_t sent_before) {
  const double learning_rate = optimizer_config_.LearningRate(step, config_.steps);
  Device& device = parameters_.device();
  Backend& backend = device.backend();
  Tensor totals;
  backend.RunPhase("totals", [&] {
    const Task::StepResult own = task_.CollectLosses();
    // The veto is 0 if the losses are finite, and otherwise NaN, which stops the update.
    const Tensor veto = 0 * (own.loss + own.aux_loss);
    totals = JoinedSumOverRanks({parameters_.SquaredGradients() + veto, own.loss, own.aux_loss,
                                 Tensor::Full(device, {}, static_cast<float>(own.tokens))});
  });
  std::array<float, 4> values{};
  const auto await_totals =
      backend.StartDownload(totals.view().data, values.data(), sizeof(values));
  const auto& [squares, loss, aux_loss, tokens] = values;
  const auto await_finite_totals = [&] {
    await_totals();
    RequireFinite("loss", values[1] + values[2], step);
    RequireFinite("grad_norm", values[0], step);
  };
  // Only a run that may skip waits for the totals before it starts the update.
  const bool may_skip = optimizer_config_.skip_spikes;
  if (may_skip) await_finite_totals();
  if (may_skip && spike_guard_.RecordAndJudge(loss, std::sqrt(squares))) {
    Skip(step, loss, std::sqrt(squares));
  } else {
    backend.RunPhase("update", [&] {
      optimizer_->Update(step - skipped_steps_, learning_rate, totals.Slice(0, {}));
      parameters_.GatherValues();
    });
    if (!may_skip) await_finite_totals();
    task_.UpdateState();
  }
  step_ = step;
  samples_ += config_.batch_size;
  return {loss,          aux_loss,
          tokens,        std::sqrt(double{squares}),
          learning_rate, device.communicator().sent_bytes() - sent_before};
}

// Routers may have learned from the step's batch during its passes.
void Trainer::Skip(int64_t step, double loss, double gradient_norm) {
  if (state_before_step_) state_before_step_->Restore();
  ++skipped_steps_;
  Inform("step {} is skipped as a spike: its loss is {:.4g}, and its gradient's norm {:.4g}", step,
         loss, gradient_norm);
}

void Trainer::SaveIfUnsaved(const Hooks& hooks) {
  if (saved_step_ < step_) Save(hooks);
}

int Trainer::Run(const Hooks& hooks, const std::function<bool()>& pauses) {
  if (!hooks.saves_best) best_step_ = 0;
  while (last_reported_step() < config_.steps) {
    const Metrics metrics = pending_metrics_ ? *pending_metrics_ : TrainOneStep(hooks);
    const int signal = ReportAndSave(metrics, hooks);
    if (step_ < config_.steps && (signal != 0 || (pauses && pauses()))) return signal;
  }
  if (monitor_.may_have_blown_up()) WarnOfBlowUp("has not recovered from a blow-up by");
  for (const auto& callback : hooks.callbacks) callback->OnFinish(progress());
  return 0;
}

Metrics Trainer::TrainOneStep(const Hooks& hooks) {
  Device& device = parameters_.device();
  const int64_t step = step_ + 1, sent_before = device.communicator().sent_bytes();
  const bool diagnose = Evaluates(step) || IsDue(step, config_.log_every);
  const Clock::time_point start = Clock::now();
  try {
    RunPasses(step, diagnose);
  } catch (...) {
    // The passes change no weight. Other ranks are in the middle of theirs, and cannot save.
    if (device.mesh().ranks == 1 && step_ > saved_step_) SaveAfterFailure(hooks);
    throw;
  }
  const StepStats report = Update(step, sent_before);
  if (diagnose) device.backend().Synchronize();  // Else the update is timed with the next step.
  unlogged_seconds_ += std::chrono::duration<double>(Clock::now() - start).count();
  unlogged_tokens_ += report.tokens;
  WatchLoss(report.loss, hooks);
  gradient_watch_.Observe(/*is_last_step=*/step == config_.steps);

  Metrics& metrics = pending_metrics_.emplace();
  metrics.Set("loss", report.loss);
  metrics.Set("aux_loss", report.aux_loss);
  metrics.Set("grad_norm", report.gradient_norm);
  metrics.Set("lr", report.learning_rate);
  metrics.Set("tokens_per_second", unlogged_tokens_ / unlogged_seconds_);
  if (device.mesh().ranks > 1) metrics.Set("sent_bytes", static_cast<double>(report.sent_bytes));
  if (config_.epoch_steps > 0) {
    metrics.Set("epoch", static_cast<double>(step_) / static_cast<double>(config_.epoch_steps));
  }
  if (optimizer_config_.skip_spikes)
    metrics.Set(kSkippedCounter, static_cast<double>(skipped_steps_));
  if (diagnose) task_.Diagnose(metrics);
  return metrics;
}

void Trainer::WatchLoss(double loss, const Hooks& hooks) {
  monitor_.Add(loss);
  if (monitor_.has_blown_up() && std::exchange(warned_step_, healthy_step_) != healthy_step_) {
    WarnOfBlowUp("has blown up at");
  }
  const bool proves_health = monitor_.is_ordinary() && healthy_step_ != saved_step_;
  if (proves_health) healthy_step_ = saved_step_;
  if (proves_health || (saved_step_ > 0 && saved_step_ == step_ - 1)) {
    hooks.prune({best_step_, healthy_step_});
  }
}

void Trainer::WarnOfBlowUp(std::string_view when) const {
  Warn("the loss {} step {}, where it is {:.4g}. {}", when, step_, monitor_.last(),
       healthy_step_ == 0
           ? "No checkpoint is from before that"
           : fmt::format("The healthy checkpoint of step {} is kept; to go back to it, remove the "
                         "later ones and continue with a lower optimizer.lr",
                         healthy_step_));
}

int Trainer::ReportAndSave(const Metrics& metrics, const Hooks& hooks) {
  Device& device = parameters_.device();
  const bool is_due = IsDue(step_, hooks.save_every);
  // A rank that fails within an evaluation leaves the others stuck in it, and unable to save.
  if (device.mesh().ranks > 1 && is_due && Evaluates(step_) && saved_step_ < step_) Save(hooks);

  std::exception_ptr failure;
  try {
    Report(metrics, hooks);
  } catch (...) {
    failure = std::current_exception();
  }
  if ((failure && HasDiverged(failure)) || !hooks.sync_after_report(step_, failure != nullptr)) {
    std::rethrow_exception(failure);
  }
  const double signal =
      std::ranges::max(GatherFromRanks(device, failure ? kFailed : hooks.stop_signal()));
  if (signal == kFailed) {
    SaveAfterFailure(hooks);
    if (failure) std::rethrow_exception(failure);
    Fail(ErrorCode::kCancelled, "another rank has failed");
  }

  pending_metrics_.reset();
  if (signal != 0 || is_due || best_step_ == step_ || saved_step_ == step_) Save(hooks);
  if (step_ == config_.steps) {
    hooks.prune({best_step_, monitor_.is_ordinary() ? step_ : healthy_step_});
  }
  return static_cast<int>(signal);
}

void Trainer::Report(Metrics metrics, const Hooks& hooks) {
  if (Evaluates(step_)) task_.Evaluate(config_.micro_batch_size, metrics);
  if (const double* loss = metrics.Scalar("valid_loss")) RequireFinite("valid_loss", *loss, step_);
  if (hooks.saves_best) TrackBest(metrics);
  for (const auto& callback : hooks.callbacks) callback->OnStep(progress(), metrics);

  const auto is_basic = [](const Metrics::Entry& entry) {
    return std::ranges::find(kBasicMetrics, entry.first) != kBasicMetrics.end();
  };
  if (std::ranges::all_of(metrics.entries(), is_basic) && !IsDue(step_, config_.log_every)) return;
  for (const auto& callback : hooks.callbacks) callback->OnLog(progress(), metrics);
  unlogged_seconds_ = unlogged_tokens_ = 0;
}

bool Trainer::IsDue(int64_t step, int64_t every) const {
  return Progress{step, config_.steps}.IsDue(every);
}

bool Trainer::Evaluates(int64_t step) const {
  return IsDue(step, config_.eval_every) ||
         (config_.epoch_steps > 0 && step % config_.epoch_steps == 0);
}

// The earliest of equal scores is the best.
void Trainer::TrackBest(Metrics& metrics) {
  const double *loss = metrics.Scalar("valid_loss"), *own = metrics.Scalar("valid_score");
  if (loss == nullptr) return;
  const double score = own != nullptr ? *own : -*loss;
  if (best_step_ == 0 || score > best_score_) {
    best_step_ = step_;
    best_score_ = score;
  }
  metrics.Set("best_step", static_cast<double>(best_step_));
}

void Trainer::Save(const Hooks& hooks) {
  for (const auto& callback : hooks.callbacks) callback->OnSave(progress());
  WriteState(hooks);
}

// The error to report is the first one, so any further one is only mentioned.
void Trainer::SaveAfterFailure(const Hooks& hooks) {
  const auto attempt = [](const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      Warn("while saving after a failure: {}", error.what());
    }
  };
  for (const auto& callback : hooks.callbacks) attempt([&] { callback->OnSave(progress()); });
  attempt([&] {
    if (saved_step_ < step_) WriteState(hooks);
    Inform("saved at step {}; once the error below is mended, the same command continues", step_);
  });
}

void Trainer::WriteState(const Hooks& hooks) {
  CheckpointContents contents{
      .counters = {{"step", step_}, {"samples", samples_}, {kHealthyStepCounter, healthy_step_}},
      .groups = {{"model", parameters_.Stored()}, {"optimizer", optimizer_->Stored()}}};
  monitor_.Save(contents.counters);
  if (skipped_steps_ > 0) contents.counters[kSkippedCounter] = skipped_steps_;
  if (optimizer_config_.skip_spikes)
    contents.groups["optimizer"].merge(spike_guard_.Stored(parameters_.device()));
  if (best_step_ > 0) {
    contents.counters[kBestStepCounter] = best_step_;
    contents.counters[kBestScoreCounter] = std::bit_cast<int64_t>(best_score_);
  }
  if (pending_metrics_) contents.unreported_metrics = MetricsLine(step_, *pending_metrics_);
  hooks.save(step_, std::move(contents));
  saved_step_ = step_;
}

}  // namespace starmoe
