#include "recipes/run/train_run.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/train/stop_signal.h"
#include "engine/train/trainer.h"
#include "recipes/callbacks/reporting.h"
#include "recipes/run/footprint.h"
#include "recipes/run/run_data.h"
#include "recipes/run/run_folder.h"

namespace starmoe {
namespace {

constexpr const char* kDataCounter = "data_fingerprint";

// Whether `folder` has a tokenizer, and it is another one.
bool Contradicts(const Path& folder, const Tokenizer& tokenizer) {
  return HasTokenizer(folder) && LoadTokenizer(folder)->fingerprint() != tokenizer.fingerprint();
}

std::unique_ptr<Tokenizer> ChooseTokenizer(const Recipe& recipe,
                                           const std::optional<Checkpoint>& checkpoint) {
  const std::string& named = recipe.data.files.tokenizer;
  if (checkpoint && HasTokenizer(checkpoint->folder()) && !std::filesystem::exists(named)) {
    return LoadTokenizer(checkpoint->folder());
  }
  std::unique_ptr<Tokenizer> tokenizer = GivenTokenizer(recipe);
  if (named.empty()) return tokenizer;
  if (checkpoint && Contradicts(checkpoint->folder(), *tokenizer)) {
    Reject(
        "data.tokenizer ({}) is not the one that {} was trained with; set out=FOLDER to start a "
        "new run",
        named, checkpoint->folder().string());
  }
  if (recipe.source && Contradicts(recipe.source->folder(), *tokenizer)) {
    Warn("data.tokenizer ({}) is not the one that {} was trained with", named,
         recipe.model.init_from);
  }
  return tokenizer;
}

// Before any text is read. A vocabulary that is still open counts as the smallest.
void CheckFitsEarly(Recipe recipe, const Tokenizer* tokenizer, const Backend& backend) {
  int64_t& vocab_size = recipe.model.vocab_size;
  if (vocab_size == 0) vocab_size = tokenizer != nullptr ? tokenizer->vocab_size() : 1;
  CheckFits(MeasureFootprint(recipe), backend);
}

void Announce(const Recipe& recipe, const Footprint& footprint, const Backend& backend,
              const RunData& data) {
  const double tokens = static_cast<double>(recipe.train.steps) *
                        static_cast<double>(recipe.train.batch_size * recipe.data.seq_len);
  Inform("model: {} parameters, {} active; {} router, top {} of {} experts",
         HumanCount(footprint.total_parameters), HumanCount(footprint.active_parameters),
         recipe.model.moe.router.type(), recipe.model.moe.top_k, recipe.model.moe.experts);
  Inform("data: {} tokens, seen {:.2f} times in {} steps", HumanCount(data.tokens),
         tokens / static_cast<double>(data.tokens), recipe.train.steps);
  Inform("device: {}; {}; {} of tensors", backend.Description(), Name(footprint.compute_type),
         HumanBytes(footprint.bytes()));
}

// Everything that can be refused is settled by the constructor, before the run folder is touched.
class Run {
 public:
  explicit Run(Recipe recipe)
      : recipe_(std::move(recipe)),
        device_(recipe_.device.NewBackend()),
        folder_(recipe_.out),
        history_(CheckpointsOf(folder_.path())),
        checkpoint_(history_.Newest()) {
    recipe_.device.SettlePrecision(device_.backend());
    OpenData();
    recipe_.model.vocab_size = data_.vocab_size;
    resolved_ = Fields::Write(recipe_);
    if (checkpoint_) CheckContinues(*checkpoint_);

    const Footprint footprint = MeasureFootprint(recipe_);
    CheckFits(footprint, device_.backend());
    Announce(recipe_, footprint, device_.backend(), data_);
  }

  int Execute(std::FILE* results) {
    Parameters parameters(device_, recipe_.device.ComputeType(device_.backend()));
    const Llama model(recipe_.model, Scope(parameters));
    parameters.Allocate(Parameters::Use::kTraining);
    PretrainTask task(model, data_.batches, recipe_.seed);
    Trainer trainer(recipe_.train, recipe_.optimizer, parameters, task);
    if (checkpoint_) {
      trainer.Resume(*checkpoint_);
    } else if (recipe_.source) {
      recipe_.source->LoadInto(parameters, recipe_.seed);
    } else {
      parameters.Initialize(recipe_.seed);
    }

    const StopSignal stop;
    Trainer::Hooks hooks{.save_every = recipe_.checkpoint.every,
                         .save = std::bind_front(&Run::Save, this),
                         .prune = [&] { history_.Prune(recipe_.checkpoint.keep); },
                         .should_stop = [&] { return stop.received() != 0; }};
    Begin(trainer.progress(), hooks);
    for (const CallbackChoice& callback : recipe_.callbacks) {
      hooks.callbacks.push_back(callback->NewCallback({task, results}));
    }
    trainer.Run(hooks);
    if (stop.received() != 0) {
      Inform("stopped and saved at step {}; the same command continues", trainer.progress().step);
    }
    return stop.received();
  }

 private:
  void OpenData() {
    if (recipe_.data.IsGinc()) {
      data_ = GenerateGinc(recipe_);
    } else {
      std::unique_ptr<Tokenizer> tokenizer = ChooseTokenizer(recipe_, checkpoint_);
      CheckFitsEarly(recipe_, tokenizer.get(), device_.backend());
      data_ = OpenFiles(recipe_, std::move(tokenizer));
    }
    int64_t& samples = data_.batches.valid.samples;
    if (recipe_.data.valid_samples > 0) samples = std::min(samples, recipe_.data.valid_samples);
  }

  void CheckContinues(const Checkpoint& checkpoint) const {
    CheckSameRun(checkpoint, resolved_);
    if (checkpoint.Counter(kDataCounter) == std::bit_cast<int64_t>(data_.fingerprint)) return;
    Reject("{} gives other tokens than {} was trained on; set out=FOLDER to start a new run",
           data_.name, checkpoint.folder().string());
  }

  // A finished run is left exactly as it is.
  void Begin(const Progress& start, Trainer::Hooks& hooks) {
    if (start.step >= start.steps) {
      return Inform("{} is already finished, at step {}", recipe_.out, start.step);
    }
    if (checkpoint_) Inform("resuming {} from step {}", recipe_.out, start.step);
    folder_.Create();
    if (!checkpoint_) folder_.SetAsideOtherRun(resolved_);
    SaveRecipe(folder_.path(), resolved_, data_.batches.tokenizer.get());
    history_.SetAsideAfter(start.step);
    hooks.callbacks.push_back(NewMetricsWriter(folder_.path(), start));
    hooks.callbacks.push_back(NewProgressLine(start));
  }

  void Save(int64_t step, CheckpointContents contents) const {
    contents.counters[kDataCounter] = std::bit_cast<int64_t>(data_.fingerprint);
    contents.attach = [&](const Path& folder) {
      SaveRecipe(folder, resolved_, data_.batches.tokenizer.get());
    };
    const Path saved = history_.Save(step, contents);
    if (step == recipe_.train.steps) Inform("saved {}", saved.string());
  }

  Recipe recipe_;
  Device device_;
  RunFolder folder_;
  CheckpointHistory history_;
  std::optional<Checkpoint> checkpoint_;
  RunData data_;
  ConfigNode resolved_;
};

}  // namespace

int Train(Recipe recipe, std::FILE* results) { return Run(std::move(recipe)).Execute(results); }

}  // namespace starmoe
