#include "recipes/run/train_run.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <csignal>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/folder_handle.h"
#include "engine/base/message.h"
#include "engine/comm/team.h"
#include "engine/ops/collectives.h"
#include "engine/train/stop_signal.h"
#include "recipes/callbacks/reporting.h"
#include "recipes/run/branch.h"
#include "recipes/run/resume.h"
#include "recipes/run/run_folder.h"
#include "recipes/runner/footprint.h"
#include "recipes/runner/runner.h"
#include "recipes/tasks/held_out.h"

namespace starmoe {
namespace {

// Runs before any text is read. A vocabulary that is still open counts as the smallest.
void CheckFitsEarly(Recipe recipe, const Tokenizer* tokenizer, const Device& device) {
  int64_t& vocab_size = recipe.model.vocab_size;
  if (vocab_size == 0) vocab_size = tokenizer != nullptr ? tokenizer->vocab_size() : 1;
  CheckFits(MeasureFootprint(recipe, device.mesh()), device.backend());
}

void Announce(const Recipe& recipe, const Footprint& footprint, const Device& device,
              const TaskData& data) {
  const double epochs = static_cast<double>(recipe.train.steps * recipe.train.batch_size) /
                        static_cast<double>(data.samples);
  const MoeConfig& moe = recipe.model.moe;
  const ConfigNode keys = Fields::Write(moe);
  Inform("model: {} parameters, {} active; {}", HumanCount(footprint.total_parameters),
         HumanCount(footprint.active_parameters),
         moe.layers.empty()
             ? "dense"
             : fmt::format("{} router, top {} of {} experts", moe.router.type(),
                           ToString(*keys.Find("top_k")), ToString(*keys.Find("experts"))));
  if (footprint.trained_parameters == 0)
    Warn("every parameter is frozen, so only routers' state can change");
  Inform("data: {}{} tokens, seen {:.2f} times in {} steps",
         !recipe.model.labels.empty() ? fmt::format("{} examples of ", data.samples) : "",
         HumanCount(data.tokens), epochs, recipe.train.steps);
  Inform("device: {}; {}; {} of tensors", device.backend().Description(), Name(footprint.precision),
         HumanBytes(footprint.bytes()));
  const Mesh& mesh = device.mesh();
  if (mesh.ranks == 1) return;
  Inform("ranks: {} of those over {}, {} to a set of experts; micro-batches of {}", mesh.ranks,
         device.backend().Transport(), mesh.expert_ranks, recipe.train.micro_batch_size);
}

// One rank's part in a run. Everything that can be refused is settled by the constructor, before
// the run's files are touched.
class Run {
 public:
  // Only rank 0 has the folder.
  Run(Recipe recipe, Device& device, RunFolder* folder, const Team::Context& team)
      : recipe_(std::move(recipe)), device_(device), folder_(folder), watchdog_(team.watchdog) {
    device_.communicator().SuspendTimeout(true);  // Tokenizing and loading may take hours.
    if (leads()) {
      checkpoint_ = CheckpointsOf(recipe_.out).Newest();
      if (!checkpoint_) branch_point_ = OpenBranchPoint(recipe_.train.branch_from);
      OpenData(ChooseTokenizer(recipe_, start()));
    }
    if (device_.mesh().ranks > 1) FollowLeader(team.shared_folder);
    recipe_ = recipe_.SettledBy(data_);
    resolved_ = Fields::Write(recipe_);
    if (checkpoint_) CheckContinues(*checkpoint_);
    if (branch_point_) CheckCanBranch(*branch_point_, recipe_);
    if (const std::optional<Checkpoint>& from = start()) {
      AnnounceRateJump(*from, recipe_);
      generation_ = GenerationSettings::Load(from->folder());
    }
    if (recipe_.parent) generation_ = recipe_.parent->generation();

    const Footprint footprint = MeasureFootprint(recipe_, device_.mesh());
    CheckFits(footprint, device_.backend());
    Announce(recipe_, footprint, device_, data_);
  }

  // Builds the model and the callbacks, and starts writing to the folder.
  void Start(std::FILE* results, const InputCheck& check_inputs) {
    Runner& runner = *(runner_ = std::make_unique<Runner>(recipe_, data_, device_));
    Trainer& trainer = runner.trainer();
    if (checkpoint_) {
      trainer.Resume(*checkpoint_);
      if (BestScoreIsStale(*checkpoint_, recipe_)) trainer.ForgetBest();
    } else if (branch_point_) {
      trainer.BranchFrom(*branch_point_);
      runner.parameters().Perturb(recipe_.seed, recipe_.perturbation);
      Inform("branching from {}", branch_point_->folder().string());
    } else {
      runner.InitializeWeights();
    }

    stop_ = std::make_unique<StopSignal>();
    Trainer::Hooks& hooks = hooks_ = Hooks();
    for (const CallbackChoice& callback : recipe_.callbacks) {
      hooks.callbacks.push_back(
          callback->NewCallback({runner.task(), results, recipe_.out, recipe_.data->seq_len,
                                 held_.path(), generation_.EndTokens()}));
    }
    if (leads()) {
      SettleInputs(hooks);
      if (check_inputs) check_inputs(inputs_);
      Begin(trainer, hooks);
    }
    WaitForRanks(device_);
    held_.Open(recipe_.out);
    device_.communicator().SuspendTimeout(false);
  }

  // Signals are caught from Start until this returns, and again whenever it is called.
  TrainOutcome Continue(const std::function<bool()>& pauses = {}) {
    if (!stop_) stop_ = std::make_unique<StopSignal>();
    if (paused_) started_ += Clock::now() - *paused_;  // Pauses do not count to the time limit.
    const absl::Cleanup pause = [this] { Pause(); };
    Trainer& trainer = this->trainer();
    int signal = RunInFolder(trainer, hooks_, pauses);
    if (pauses && signal == 0 && stop_->received() != 0 &&
        trainer.progress().step < recipe_.train.steps) {
      trainer.SaveIfUnsaved(hooks_);  // It came just as the run paused.
      signal = stop_->received();
    }
    if (signal != 0) {
      Inform("{}stopped and saved at step {}; the same command continues",
             signal == SIGALRM ? "train.time_limit_minutes have passed: " : "",
             trainer.progress().step);
    }
    if (held_.CurrentName() != recipe_.out) {
      Inform("{} was moved, so the run is in {}; give that as `out`", recipe_.out,
             held_.CurrentName().string());
    }
    return {signal, folder()};
  }

  // Hands the signals back, until Continue.
  void Pause() {
    stop_.reset();
    paused_ = Clock::now();
  }

  Trainer& trainer() { return runner_->trainer(); }
  Trainer::Hooks& hooks() { return hooks_; }
  Path folder() const { return held_.CurrentName(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool leads() const { return device_.mesh().leads(); }
  const std::optional<Checkpoint>& start() const {
    return checkpoint_ ? checkpoint_ : branch_point_;
  }

  Trainer::Hooks Hooks() const {
    return {.save_every = recipe_.checkpoint.every,
            .saves_best = recipe_.checkpoint.select == CheckpointConfig::Select::kBest,
            .save = std::bind_front(&Run::Save, this),
            .prune = std::bind_front(&Run::Prune, this),
            .stop_signal =
                [this] { return stop_->received() == 0 && IsLate() ? SIGALRM : stop_->received(); },
            .sync_after_report =
                [this](int64_t step, bool failed) {
                  if (watchdog_ == nullptr) return true;
                  watchdog_->ArriveAt(step);
                  return !failed || watchdog_->AllArriveAt(step);
                }};
  }

  // Errors name the folder as the user knows it, and not by the handle's path.
  int RunInFolder(Trainer& trainer, const Trainer::Hooks& hooks,
                  const std::function<bool()>& pauses) const {
    const auto renamed = [&](const char* message) {
      return absl::StrReplaceAll(message, {{held_.path().string(), held_.CurrentName().string()}});
    };
    try {
      return trainer.Run(hooks, pauses);
    } catch (const Error& error) {
      throw Error(error.code(), renamed(error.what()));
    } catch (const std::filesystem::filesystem_error& error) {
      throw Error(ErrorCode::kUnavailable, renamed(error.what()));
    }
  }

  // Samples in one forward pass, over all ranks.
  int64_t SamplesPerPass() const { return device_.mesh().ranks * recipe_.train.micro_batch_size; }

  // Runs work that rightly takes long. Only a rank's death can then end the wait.
  void WithoutTimeout(const std::function<void()>& work) const {
    device_.communicator().SuspendTimeout(true);
    work();
    WaitForRanks(device_);
    device_.communicator().SuspendTimeout(false);
  }

  bool IsLate() const {
    const double limit = recipe_.train.time_limit_minutes;
    return limit > 0 && Seconds(Clock::now() - started_).count() > 60 * limit;
  }

  // The others take rank 0's checkpoint and tokenizer, and find its tokens in the cache.
  void FollowLeader(const Path& shared_folder) {
    if (leads() && data_.tokenizer) data_.tokenizer->Save(shared_folder);
    const std::string name =
        GatherFromRanks(device_, checkpoint_ ? checkpoint_->folder().filename().string() : "")[0];
    const std::string point =
        GatherFromRanks(device_, branch_point_ ? branch_point_->folder().string() : "")[0];
    if (!leads()) {
      if (!name.empty()) checkpoint_ = CheckpointsOf(recipe_.out).Trusted(name);
      if (!point.empty()) branch_point_ = Checkpoint::Trusted(point);
      OpenData(HasTokenizer(shared_folder) ? LoadTokenizer(shared_folder) : nullptr);
    }
    const std::vector<std::string> seen = GatherFromRanks(
        device_, fmt::format("{} {} {}", data_.fingerprint, data_.vocab_size, data_.valid_samples));
    for (size_t rank = 1; rank < seen.size(); ++rank) {
      if (seen[rank] != seen[0]) Reject("rank {} finds other data than rank 0 does", rank);
    }
  }

  void OpenData(std::unique_ptr<Tokenizer> tokenizer) {
    if (leads()) CheckFitsEarly(recipe_, tokenizer.get(), device_);
    data_ = recipe_.data->Open(recipe_.Context(device_.mesh().ranks), std::move(tokenizer));
  }

  void CheckContinues(const Checkpoint& checkpoint) {
    const std::string changes = CheckSameRun(checkpoint, resolved_);
    if (!changes.empty()) Inform("changed since the checkpoint:{}", changes);
    last_protected_step_ = LastProtectedStep(checkpoint, recipe_);
    if (const int64_t before = checkpoint.Counter(kSamplesPerPassCounter);
        before != SamplesPerPass()) {
      Warn(
          "ranks times train.micro_batch_size was {} and is now {}; balance losses and STAR's "
          "basis depend on that",
          before, SamplesPerPass());
    }
    if (checkpoint.Counter(kDataCounter) == std::bit_cast<int64_t>(data_.fingerprint)) return;
    Reject("{} gives other tokens than {} was trained on; set out=FOLDER to start a new run",
           data_.name, checkpoint.folder().string());
  }

  void SettleInputs(const Trainer::Hooks& hooks) {
    inputs_ = data_.inputs;
    if (recipe_.parent) inputs_[kParentInput] = InputOf(*recipe_.parent);
    if (branch_point_)
      inputs_[kBranchInput] = {branch_point_->folder(), branch_point_->ModelFingerprint()};
    for (const auto& callback : hooks.callbacks) {
      for (const auto& [key, hash] : callback->Inputs()) inputs_[key] = {"its data", hash};
    }
    if (checkpoint_) inputs_ = CheckSameInputs(*checkpoint_, recipe_, std::move(inputs_));
  }

  // A finished run is left exactly as it is.
  void Begin(const Trainer& trainer, Trainer::Hooks& hooks) {
    const Progress start{trainer.last_reported_step(), trainer.progress().steps};
    const int64_t saved_step = trainer.progress().step;
    if (start.step >= start.steps) {
      return Inform("{} is already finished, at step {}", recipe_.out, saved_step);
    }
    folder_->Create();
    if (checkpoint_) {
      Inform("resuming {} from step {}", recipe_.out, saved_step);
      folder_->SetAsideReplacedRecords(resolved_, start.step);
    } else {
      folder_->SetAsideEarlierRun(resolved_);
    }
    if (last_protected_step_ > 0) {
      Inform("checkpoints up to step {} stay, as earlier settings kept them", last_protected_step_);
    }
    SaveRecords(folder_->path());
    CheckpointsOf(recipe_.out).SetAsideAfter(saved_step);
    hooks.callbacks.insert(hooks.callbacks.begin(), NewProgressLine(start));
    hooks.callbacks.insert(hooks.callbacks.begin(), NewMetricsWriter(folder_->path(), start));
  }

  void SaveRecords(const Path& folder) const {
    WriteFileAtomically(folder / kRecipeFile, EmitYaml(resolved_));
    if (data_.tokenizer) data_.tokenizer->Save(folder);
    WriteInputs(folder, inputs_);
  }

  void Save(int64_t step, CheckpointContents contents) const {
    contents.counters[kDataCounter] = std::bit_cast<int64_t>(data_.fingerprint);
    contents.counters[kSamplesPerPassCounter] = SamplesPerPass();
    if (data_.trains_on_held_out) contents.counters[kHeldOutCounter] = 1;
    if (last_protected_step_ > 0) contents.counters[kKeptUntilCounter] = last_protected_step_;
    contents.attach = [&](const Path& folder) {
      SaveRecords(folder);
      generation_.Save(folder);
    };
    Path saved;
    WithoutTimeout([&] { saved = CheckpointsOf(held_.path()).Save(device_, step, contents); });
    if (step < recipe_.train.steps || !contents.unreported_metrics.empty()) return;
    Inform("saved {}", (held_.CurrentName() / saved.lexically_relative(held_.path())).string());
    if (const auto best = contents.counters.find(kBestStepCounter);
        best != contents.counters.end()) {
      Inform("the run's model is that of step {}, which scored best", best->second);
    }
  }

  void Prune(const std::set<int64_t>& spared) const {
    const auto is_spared = [&](int64_t step) {
      return step <= last_protected_step_ || spared.contains(step);
    };
    WithoutTimeout([&] {
      if (leads()) CheckpointsOf(held_.path()).Prune(recipe_.checkpoint.keep, is_spared);
    });
  }

  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> paused_;
  Recipe recipe_;
  Device& device_;
  RunFolder* folder_;
  FolderHandle held_;  // Once steps are taken, all writing goes through it.
  Watchdog* watchdog_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Checkpoint> branch_point_;  // Set only until the run has a checkpoint of its own.
  TaskData data_;
  GenerationSettings generation_;
  ConfigNode resolved_;
  RunInputs inputs_;  // Only rank 0 knows them.
  int64_t last_protected_step_ = 0;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<StopSignal> stop_;
  Trainer::Hooks hooks_;
};

class LogCounter final : public Callback {
 public:
  explicit LogCounter(int64_t& count) : count_(count) {}
  void OnLog(const Progress&, const Metrics&) override { ++count_; }

 private:
  int64_t& count_;
};

// The run records the precision that `auto` comes to.
std::unique_ptr<Device> OpenDevice(Recipe& recipe, int64_t local_rank) {
  auto device = std::make_unique<Device>(recipe.device.NewBackend(local_rank));
  recipe.device.Choose(recipe.device.PrecisionOn(device->backend()));
  return device;
}

}  // namespace

TrainOutcome Train(Recipe recipe, const Launch& launch, std::FILE* results,
                   const InputCheck& check_inputs) {
  const Mesh mesh = LayOut(recipe, launch.ranks, launch.rank);
  const std::unique_ptr<Device> device = OpenDevice(recipe, launch.local_rank);
  const auto folder =
      mesh.leads() ? std::make_unique<RunFolder>(recipe.out, recipe.WritesProbes()) : nullptr;
  if (folder && mesh.ranks > 1) folder->Create();  // The ranks find each other in it.

  // Machines may mount the folder at different places.
  ConfigNode settings = Fields::Write(recipe);
  std::erase_if(settings.children, [](const ConfigNode& child) { return child.key == "out"; });
  const Team team{mesh, Path(recipe.out) / ".ranks", settings,
                  Seconds(recipe.parallel.timeout_seconds)};
  TrainOutcome outcome;
  team.Run(*device, [&](const Team::Context& context) {
    Run run(recipe, *device, folder.get(), context);
    run.Start(results, check_inputs);
    outcome = run.Continue();
    return outcome.signal;
  });
  return outcome;
}

struct SteppedRun::State {
  std::unique_ptr<Device> device;
  std::unique_ptr<RunFolder> folder;
  std::unique_ptr<Run> run;
  int64_t logged_steps = 0;
};

SteppedRun::SteppedRun(Recipe recipe, std::FILE* results) : state_(std::make_unique<State>()) {
  auto& [device, folder, run, logged_steps] = *state_;
  LayOut(recipe, /*ranks=*/1);
  device = OpenDevice(recipe, /*local_rank=*/0);
  folder = std::make_unique<RunFolder>(recipe.out, recipe.WritesProbes());
  run = std::make_unique<Run>(recipe, *device, folder.get(), Team::Context());
  run->Start(results, {});
  run->Pause();
  run->hooks().callbacks.push_back(std::make_unique<LogCounter>(logged_steps));
}

SteppedRun::~SteppedRun() = default;

int SteppedRun::Advance(int64_t last_step) {
  const int64_t logged = state_->logged_steps;
  const auto pauses = [&] { return progress().step >= last_step || state_->logged_steps > logged; };
  return state_->run->Continue(pauses).signal;
}

void SteppedRun::Save() { state_->run->trainer().SaveIfUnsaved(state_->run->hooks()); }

Progress SteppedRun::progress() const {
  const Trainer& trainer = state_->run->trainer();
  return {trainer.last_reported_step(), trainer.progress().steps};
}

Path SteppedRun::folder() const { return state_->run->folder(); }

}  // namespace starmoe
