#include "recipes/run/evaluation.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"
#include "recipes/eval/perplexity.h"
#include "recipes/eval/zero_shot.h"
#include "recipes/run/loaded_model.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

// An imported model's context can be far longer than the text that it is scored on.
constexpr int64_t kUsualSeqLen = 2048;

bool IsPerplexity(const std::string& task) { return absl::EqualsIgnoreCase(task, "perplexity"); }

ScoringOptions ReportingAs(const std::string& task, int64_t batch_tokens) {
  const std::chrono::seconds period(MessagesReachTerminal() ? 1 : 30);
  return {batch_tokens, [=, start = Clock::now(), last = Clock::now()](double share) mutable {
            if (Clock::now() - last < period || share == 0) return;
            last = Clock::now();
            const double spent = std::chrono::duration<double>(last - start).count();
            WriteStatus(fmt::format("{}: {:.0f}%, {} left", task, 100 * share,
                                    HumanDuration(spent * (1 - share) / share)));
          }};
}

TaskScores ScoresOf(const ZeroShotResult& result) {
  TaskScores scores{result.task, result.figures};
  for (const Answer& answer : result.answers) {
    auto& example = scores.examples.emplace_back();
    example = {{"log_probabilities", answer.log_probabilities},
               {"gold", answer.gold},
               {"acc", answer.correct ? 1 : 0}};
    if (result.figures.back().name == "acc_norm")
      example["acc_norm"] = answer.correct_by_length ? 1 : 0;
  }
  return scores;
}

// The data is opened before the weights, so that a mistake in it does not wait for them.
class Evaluator {
 public:
  Evaluator(const EvaluationConfig& config, const ModelSource& source, Device& device)
      : config_(config), source_(source), device_(device) {
    result_.causal = source.config().moe.IsCausal();
    if (!result_.causal) Warn("this router evaluates non-causally, which flatters every score");
    device_.communicator().SetPatient(true);  // Downloading and tokenizing may take hours.
  }

  Evaluation Perplexity() {
    SettleLength(source_.is_imported() ? std::min(source_.context(), kUsualSeqLen)
                                       : source_.seq_len());
    const std::unique_ptr<Tokenizer> tokenizer =
        NeedsTokenizer(config_.data) ? RequireTokenizer(source_, config_.tokenizer) : nullptr;
    const Corpus corpus(config_.data, tokenizer.get(), tokenizer ? DefaultCacheFolder() : Path(),
                        config_.text_field);
    int64_t samples = corpus.Samples(result_.seq_len);
    if (samples == 0) {
      Reject("{} has {} tokens, but one sample needs {}; lower --seq-len", corpus.name(),
             corpus.tokens(), result_.seq_len + 1);
    }
    if (config_.limit > 0) samples = std::min(samples, config_.limit);

    const std::vector<double> losses = SampleLosses(
        Load(), corpus, result_.seq_len, samples, ReportingAs("perplexity", config_.batch_tokens));
    const Figure loss = MeanOf("loss", losses);
    TaskScores& scores =
        result_.tasks.emplace_back(TaskScores{"perplexity", {loss, PerplexityOf(loss)}});
    for (const double value : losses) scores.examples.push_back({{"loss", value}});
    return result_;
  }

  Evaluation ZeroShot() {
    SettleLength(source_.context());
    const std::vector<ZeroShotSet> sets = OpenZeroShotSets(
        config_.tasks, config_.data.front(), *RequireTokenizer(source_, config_.tokenizer),
        {config_.limit, result_.seq_len, source_.config().vocab_size});
    for (const ZeroShotSet& set : sets) source_.CheckLength(set.longest_input());

    const Llama& model = Load();
    std::vector<ZeroShotResult> results;
    for (const ZeroShotSet& set : sets) {
      results.push_back(set.Evaluate(model, ReportingAs(set.name(), config_.batch_tokens)));
      result_.tasks.push_back(ScoresOf(results.back()));
    }
    if (results.size() > 1) result_.mean = MeanOverTasks(results);
    return result_;
  }

 private:
  void SettleLength(int64_t otherwise) {
    result_.seq_len = config_.seq_len > 0 ? config_.seq_len : otherwise;
    if (result_.seq_len <= source_.context()) return;
    Warn("{} was made for {} tokens, not {}", source_.name(), source_.context(), result_.seq_len);
  }

  const Llama& Load() {
    const LoadedModel& model = model_.emplace(source_, device_, config_.device);
    result_.compute_type = model.compute_type();
    Inform("device: {}; {}", device_.backend().Description(), Name(model.compute_type()));
    WaitForRanks(device_);
    device_.communicator().SetPatient(false);
    return *model;
  }

  const EvaluationConfig& config_;
  const ModelSource& source_;
  Device& device_;
  std::optional<LoadedModel> model_;
  Evaluation result_{};
};

}  // namespace

void EvaluationConfig::Describe(Fields& f) {
  device.Describe(f);
  f.Add("text_field", text_field, "Of JSON lines and Parquet, for perplexity.");
  f.Add("limit", limit, "The first so many examples of each task; 0 for all.").AtLeast(0);
  f.Add("seq_len", seq_len, "The context; 0 for the model's.").Between(0, kMostBatchTokens);
  f.Add("batch_tokens", batch_tokens, "In one forward pass.").Between(1, kMostBatchTokens);
  f.Add("expert_ranks", expert_ranks, "Ranks that share one set of experts.").AtLeast(1);
}

void CheckEvaluation(const EvaluationConfig& config, const ModelSource& source, const Mesh& mesh) {
  if (std::ranges::none_of(config.tasks, IsPerplexity)) {
    ZeroShotTasksNamed(config.tasks, {"perplexity"});
    if (config.data.size() > 1) Reject("zero-shot tasks take one file or folder as --data");
  } else if (config.tasks.size() > 1) {
    Reject("perplexity has data of its own, so it cannot be scored along with other tasks");
  }
  source.CheckLength(config.seq_len);
  const int64_t experts = source.config().moe.experts;
  if (mesh.ranks % mesh.expert_ranks == 0 && experts % mesh.expert_ranks == 0) return;
  Reject("--expert-ranks ({}) must divide the number of ranks ({}) and of experts ({})",
         mesh.expert_ranks, mesh.ranks, experts);
}

Evaluation Evaluate(const EvaluationConfig& config, const ModelSource& source, Device& device) {
  Evaluator evaluator(config, source, device);
  return IsPerplexity(config.tasks.at(0)) ? evaluator.Perplexity() : evaluator.ZeroShot();
}

}  // namespace starmoe
