#include <numbers>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/eval/perplexity.h"
#include "recipes/eval/zero_shot.h"
#include "recipes/run/evaluation_plan.h"
#include "recipes/run/run_inputs.h"

namespace starmoe {
namespace {

using Context = EvaluationPlan::Context;

// An imported model's context can be far longer than the text that it is scored on.
constexpr int64_t kUsualSeqLen = 2048;

int64_t SettleLength(const EvaluationConfig& config, const ModelSource& source, int64_t otherwise) {
  const int64_t seq_len = config.seq_len > 0 ? config.seq_len : otherwise;
  if (seq_len > source.context()) {
    Warn("{} was made for {} tokens, not {}", source.name(), source.context(), seq_len);
  }
  return seq_len;
}

TaskScores ScoresOf(const ZeroShotResult& result) {
  TaskScores scores{.count = std::ssize(result.answers), .figures = result.figures};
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

std::vector<Figure> MeanOfTasks(const std::vector<TaskScores>& tasks) {
  std::vector<ZeroShotResult> results;
  results.reserve(tasks.size());
  for (const TaskScores& task : tasks) results.push_back({task.name, {}, task.figures});
  return {MeanOverTasks(results)};
}

}  // namespace

ScoredCorpus OpenCorpus(const EvaluationConfig& config, const ModelSource& source) {
  const std::vector<Input> inputs = FindInputs(config.data);
  const bool has_text = NeedsTokenizer(inputs), is_named = !config.tokenizer.empty();
  std::unique_ptr<Tokenizer> tokenizer =
      has_text || is_named ? RequireTokenizer(source, config.tokenizer) : ReadableTokenizer(source);
  if (std::ranges::any_of(inputs, &Input::is_shard)) {
    CommonTokenizer(
        inputs, is_named ? IdentityOf(*tokenizer, config.tokenizer) : TokenizerIdentityOf(source));
  }
  return {Corpus(std::span(inputs), tokenizer.get(), has_text ? DefaultCacheFolder() : Path(),
                 config.text),
          std::move(tokenizer)};
}

EvaluationPlan PlanPerplexity(const EvaluationConfig& config, const ModelSource& source) {
  const int64_t seq_len = SettleLength(
      config, source,
      source.is_imported() ? std::min(source.context(), kUsualSeqLen) : source.seq_len());
  const ScoredCorpus opened = OpenCorpus(config, source);
  const Corpus& corpus = opened.corpus;
  int64_t samples = corpus.Samples(seq_len);
  if (samples == 0) {
    Reject("{} has {} tokens, but one sample needs {}; lower --seq-len", corpus.name(),
           corpus.tokens(), seq_len + 1);
  }
  if (config.limit > 0) samples = std::min(samples, config.limit);
  const int64_t bytes =
      opened.tokenizer ? corpus.TargetBytes(samples, seq_len, *opened.tokenizer) : 0;
  const auto run = [=, &config](const Context& c) {
    const std::vector<double> losses = SampleLosses(
        c.model.llama(), corpus, seq_len, samples, {config.batch_tokens, c.progress, c.adaptation});
    const Figure loss = MeanOf("loss", losses);
    TaskScores scores{.count = samples, .figures = {loss, PerplexityOf(loss)}};
    if (bytes > 0) {
      const double scale =
          static_cast<double>(samples * seq_len) / static_cast<double>(bytes) / std::numbers::ln2;
      scores.figures.push_back({"bits_per_byte", scale * loss.value, scale * loss.standard_error});
    }
    for (const double value : losses) scores.examples.push_back({{"loss", value}});
    return scores;
  };
  return {.jobs = {{"perplexity", run}}, .seq_len = seq_len};
}

EvaluationPlan PlanZeroShot(const EvaluationConfig& config, const ModelSource& source) {
  EvaluationPlan plan{.seq_len = SettleLength(config, source, source.context())};
  for (ZeroShotSet& set : OpenZeroShotSets(
           config.tasks, config.data.front(), *RequireTokenizer(source, config.tokenizer),
           {config.limit, plan.seq_len, source.config().vocab_size})) {
    source.CheckLength(set.longest_input());
    const std::string name = set.name();
    plan.jobs.push_back({name, [&config, set = std::move(set)](const Context& c) {
                           return ScoresOf(set.Evaluate(
                               c.model.llama(), {config.batch_tokens, c.progress, c.adaptation}));
                         }});
  }
  if (plan.jobs.size() > 1) plan.summarize = MeanOfTasks;
  return plan;
}

}  // namespace starmoe
