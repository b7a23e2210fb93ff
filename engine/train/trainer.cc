#include "engine/train/trainer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kBestScoreCounter = "best_score";  // A double's bits.

void RequireFinite(const char* what, double value, int64_t step) {
  if (std::isfinite(value)) return;
  Fail(ErrorCode::kAborted,
       "training diverged: {} is not finite ({}) at step {}. Checkpoints are left as they were. "
       "Continue with a lower optimizer.lr; if that fails at once, remove the newest checkpoint",
       what, value, step);
}

}  // namespace

Trainer::Trainer(const TrainConfig& config, const OptimizerConfig& optimizer,
                 Parameters& parameters, Task& task)
    : config_(config),
      optimizer_config_(optimizer),
      parameters_(parameters),
      task_(task),
      optimizer_(optimizer, parameters) {}

void Trainer::Resume(const Checkpoint& checkpoint) {
  checkpoint.Load(parameters_.Stored());
  checkpoint.Load(optimizer_.Stored());
  parameters_.RoundMasters();
  step_ = checkpoint.Counter("step");
  samples_ = checkpoint.Counter("samples");
  best_step_ = checkpoint.CounterOr(kBestStepCounter, 0);
  best_score_ = std::bit_cast<double>(checkpoint.CounterOr(kBestScoreCounter, 0));
}

void Trainer::RunPasses(int64_t step, bool diagnose) {
  const int64_t size = config_.micro_batch_size;
  const double share = static_cast<double>(size) / static_cast<double>(config_.batch_size);
  Device& device = parameters_.device();
  const int64_t round = size * device.mesh().ranks, own = size * device.mesh().rank;
  STARMOE_CHECK(config_.batch_size % round == 0);
  for (int64_t first = 0; first < config_.batch_size; first += round) {
    device.communicator().NoteProgress();
    if (first + round == config_.batch_size) parameters_.ExpectLastPass();
    Tape tape;
    device.backend().RunPhase("forward", [&] {
      task_.Forward({step, samples_ + first + own, size, share, config_.recompute, diagnose,
                     config_.epoch_steps});
    });
    device.backend().RunPhase("backward", [&] { tape.Backward(); });
  }
  parameters_.FinishGradients();
}

Trainer::StepReport Trainer::Step(bool diagnose) {
  const int64_t step = step_ + 1;
  const double learning_rate = optimizer_config_.LearningRate(step, config_.steps);
  Device& device = parameters_.device();
  Backend& backend = device.backend();
  const int64_t sent_before = device.communicator().sent_bytes();
  RunPasses(step, diagnose);

  Tensor totals;
  backend.RunPhase("totals", [&] {
    const Task::StepResult own = task_.FinishStep();
    // Zero, or else NaN, which stops the update.
    const Tensor veto = 0 * (own.loss + own.aux_loss);
    totals = JoinedSumOverRanks({optimizer_.SquaredGradients() + veto, own.loss, own.aux_loss,
                                 Tensor::Full(device, {}, static_cast<float>(own.tokens))});
  });
  std::array<float, 4> values{};
  const auto await_totals =
      backend.StartDownload(totals.view().data, values.data(), sizeof(values));
  backend.RunPhase("update", [&] { optimizer_.Update(step, learning_rate, totals.Slice(0, {})); });
  await_totals();

  const auto [squares, loss, aux_loss, tokens] = values;
  RequireFinite("loss", loss + aux_loss, step);
  RequireFinite("grad_norm", squares, step);
  task_.UpdateState();
  step_ = step;
  samples_ += config_.batch_size;
  return {loss,          aux_loss,
          tokens,        std::sqrt(double{squares}),
          learning_rate, device.communicator().sent_bytes() - sent_before};
}

int Trainer::Run(const Hooks& hooks) {
  Device& device = parameters_.device();
  if (!hooks.saves_best) best_step_ = 0;
  double seconds = 0, tokens = 0;  // Of the steps since the last logged one.
  bool unproven = step_ > 0;       // The weights are those of the newest checkpoint.
  while (step_ < config_.steps) {
    const bool evaluate = IsDue(step_ + 1, config_.eval_every) || EndsEpoch(step_ + 1);
    const bool diagnose = evaluate || IsDue(step_ + 1, config_.log_every);
    const Clock::time_point start = Clock::now();
    const StepReport report = Step(diagnose);
    if (diagnose) device.backend().Synchronize();  // Else the update is timed with the next step.
    seconds += std::chrono::duration<double>(Clock::now() - start).count();
    tokens += report.tokens;
    if (unproven) hooks.prune(best_step_);

    Metrics metrics;
    metrics.Set("loss", report.loss);
    metrics.Set("aux_loss", report.aux_loss);
    metrics.Set("grad_norm", report.gradient_norm);
    metrics.Set("lr", report.learning_rate);
    metrics.Set("tokens_per_second", tokens / seconds);
    if (device.mesh().ranks > 1) metrics.Set("sent_bytes", static_cast<double>(report.sent_bytes));
    if (config_.epoch_steps > 0) {
      metrics.Set("epoch", static_cast<double>(step_) / static_cast<double>(config_.epoch_steps));
    }
    const size_t basic = metrics.entries().size();
    if (evaluate) task_.Evaluate(config_.micro_batch_size, metrics);
    if (const double* loss = metrics.Scalar("valid_loss"))
      RequireFinite("valid_loss", *loss, step_);
    if (hooks.saves_best) TrackBest(metrics);
    if (diagnose) task_.Diagnose(metrics);
    for (const auto& callback : hooks.callbacks) callback->OnStep(progress(), metrics);

    if (metrics.entries().size() > basic || IsDue(step_, config_.log_every)) {
      for (const auto& callback : hooks.callbacks) callback->OnLog(progress(), metrics);
      seconds = tokens = 0;
    }
    const double signal = std::ranges::max(GatherFromRanks(device, hooks.stop_signal()));
    unproven = signal != 0 || IsDue(step_, hooks.save_every) || best_step_ == step_;
    if (unproven) Save(hooks);
    if (step_ == config_.steps) hooks.prune(best_step_);
    if (signal != 0 && step_ < config_.steps) return static_cast<int>(signal);
  }
  for (const auto& callback : hooks.callbacks) callback->OnFinish(progress());
  return 0;
}

bool Trainer::IsDue(int64_t step, int64_t every) const {
  return Progress{step, config_.steps}.IsDue(every);
}

bool Trainer::EndsEpoch(int64_t step) const {
  return config_.epoch_steps > 0 && step % config_.epoch_steps == 0;
}

// Of equal scores the earliest stands.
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

void Trainer::Save(const Hooks& hooks) const {
  for (const auto& callback : hooks.callbacks) callback->OnSave(progress());
  Counters counters = {{"step", step_}, {"samples", samples_}};
  if (best_step_ > 0) {
    counters[kBestStepCounter] = best_step_;
    counters[kBestScoreCounter] = std::bit_cast<int64_t>(best_score_);
  }
  hooks.save(step_,
             {.counters = counters,
              .groups = {{"model", parameters_.Stored()}, {"optimizer", optimizer_.Stored()}}});
}

}  // namespace starmoe
