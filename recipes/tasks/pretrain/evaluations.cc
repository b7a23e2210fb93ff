#include <numbers>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/tasks/pretrain/pretrain_config.h"
#include "recipes/tasks/pretrain/zero_shot.h"

namespace starmoe {
namespace {

int64_t SettleLength(const EvaluationConfig& config, const StoredModel& stored, int64_t otherwise) {
  const int64_t seq_len = config.seq_len > 0 ? config.seq_len : otherwise;
  if (seq_len > stored.context()) {
    Warn("{} was made for {} tokens, not {}", stored.name(), stored.context(), seq_len);
  }
  return seq_len;
}

TaskScores ScoresOf(const ZeroShotResult& result) {
  TaskScores scores{.count = std::ssize(result.answers), .statistics = result.statistics};
  for (const Answer& answer : result.answers) {
    auto& example = scores.examples.emplace_back();
    example = {{"log_probabilities", answer.log_probabilities},
               {"gold", answer.gold},
               {"acc", answer.correct ? 1 : 0}};
    if (result.statistics.back().name == "acc_norm")
      example["acc_norm"] = answer.correct_by_length ? 1 : 0;
  }
  return scores;
}

std::vector<Statistic> MeanOfTasks(const std::vector<TaskScores>& tasks) {
  std::vector<ZeroShotResult> results;
  results.reserve(tasks.size());
  for (const TaskScores& task : tasks) results.push_back({task.name, {}, task.statistics});
  return {MeanOverTasks(results)};
}

// The first token that transformers' `tokenizer(text)` puts before a text, if it puts any.
std::optional<int32_t> StartTokenOf(const Tokenizer& tokenizer) {
  const std::vector<int32_t> around_nothing = tokenizer.EncodeWithSpecialTokens("");
  if (around_nothing.empty() || around_nothing[0] != tokenizer.EncodeWithSpecialTokens("a")[0])
    return std::nullopt;
  return around_nothing[0];
}

// Gives the mean loss of each of a corpus's first stretches.
std::vector<double> SampleLosses(const Model& model, const ScoredCorpus& text, int64_t seq_len,
                                 int64_t samples, int64_t batch_tokens,
                                 const PassOptions& options) {
  constexpr int64_t kTokensAtOnce = 1 << 24;
  const int64_t at_once = CeilDiv(kTokensAtOnce, seq_len);
  std::vector<double> losses;
  for (int64_t first = 0; first < samples; first += at_once) {
    const int64_t count = std::min(at_once, samples - first);
    std::vector<ScoreRequest> requests(count);
    for (int64_t i = 0; i < count; ++i) {
      requests[i] = {text.Stretch(first + i, seq_len), seq_len};
      text.corpus.AppendPositions((first + i) * seq_len, seq_len, requests[i].document_positions);
    }
    const auto progress = [&](double share) {
      const double done = static_cast<double>(first) + share * static_cast<double>(count);
      if (options.progress) options.progress(done / static_cast<double>(samples));
    };
    for (const Score& score :
         ScoreAll(model, requests, batch_tokens, {options.adaptation, progress})) {
      losses.push_back(-score.log_probability / static_cast<double>(seq_len));
    }
  }
  return losses;
}

EvaluationPlan PlanPerplexity(const EvaluationConfig& config, const StoredModel& stored) {
  const int64_t seq_len = SettleLength(config, stored, stored.UsualLength());
  const ScoredCorpus opened = OpenCorpus(config, stored);
  const Corpus& corpus = opened.corpus;
  int64_t samples = corpus.Samples(seq_len);
  if (samples == 0) {
    Reject("{} has {} tokens, but one sample needs {}; lower --seq-len", corpus.name(),
           corpus.tokens(), seq_len + 1);
  }
  if (config.limit > 0) samples = std::min(samples, config.limit);
  const int64_t bytes =
      opened.tokenizer ? corpus.TargetBytes(samples, seq_len, *opened.tokenizer) : 0;
  const auto run = [=](const Model& model, const PassOptions& options) {
    const std::vector<double> losses =
        SampleLosses(model, opened, seq_len, samples, config.batch_tokens, options);
    const Statistic loss = MeanOf("loss", losses);
    TaskScores scores{.count = samples, .statistics = {loss, PerplexityOf(loss)}};
    if (bytes > 0) {
      const double scale =
          static_cast<double>(samples * seq_len) / static_cast<double>(bytes) / std::numbers::ln2;
      scores.statistics.push_back(
          {"bits_per_byte", scale * loss.value, scale * loss.standard_error});
    }
    for (const double value : losses) scores.examples.push_back({{"loss", value}});
    return scores;
  };
  return {.jobs = {{"perplexity", run, opened.FirstStretches(samples, seq_len)}},
          .seq_len = seq_len,
          .longest_pass = seq_len,
          .batches_by_tokens = true};
}

EvaluationPlan PlanZeroShot(const EvaluationConfig& config, const StoredModel& stored) {
  EvaluationPlan plan{.seq_len = SettleLength(config, stored, stored.context()),
                      .longest_pass = kMostRepeats * config.batch_tokens,
                      .batches_by_tokens = true};
  for (ZeroShotSet& set : OpenZeroShotSets(
           config.tasks, config.data.front(), *stored.RequireTokenizer(config.tokenizer),
           {config.limit, plan.seq_len, stored.config().vocab_size})) {
    plan.longest_pass = std::max(plan.longest_pass, set.longest_input());
    const std::string name = set.name();
    plan.jobs.push_back(
        {name, [config, set = std::move(set)](const Model& model, const PassOptions& options) {
           return ScoresOf(set.Evaluate(model, config.batch_tokens, options));
         }});
  }
  if (plan.jobs.size() > 1) plan.summarize = MeanOfTasks;
  return plan;
}

}  // namespace

std::vector<int32_t> ScoredCorpus::Stretch(int64_t index, int64_t length) const {
  std::vector<int32_t> ids(length + 1);
  corpus.Read(index * length, ids, vocab_size);
  if (start_token) ids[0] = *start_token;
  return ids;
}

Samples ScoredCorpus::FirstStretches(int64_t count, int64_t length) const {
  return TextSamples(count, [*this, length](int64_t index) {
    const std::vector<int32_t> ids = Stretch(index, length);
    TokenBatch sample{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
    corpus.AppendPositions(index * length, length, sample.document_positions);
    return sample;
  });
}

ScoredCorpus OpenCorpus(const EvaluationConfig& config, const StoredModel& stored) {
  const std::vector<Input> inputs = FindInputs(config.data);
  const bool has_text = NeedsTokenizer(inputs), is_named = !config.tokenizer.empty();
  std::unique_ptr<Tokenizer> tokenizer =
      has_text || is_named ? stored.RequireTokenizer(config.tokenizer) : ReadableTokenizer(stored);
  if (std::ranges::any_of(inputs, &Input::is_shard)) {
    CommonTokenizer(
        inputs, is_named ? IdentityOf(*tokenizer, config.tokenizer) : TokenizerIdentityOf(stored));
  }
  Corpus corpus(inputs, tokenizer.get(), has_text ? DefaultCacheFolder() : Path(), config.text);
  if (ValueAt(stored.recipe(), "data.mask_documents", false)) {
    if (corpus.RecordsDocuments()) {
      corpus.FindDocuments();
    } else {
      Warn("{} has no bounds of documents, so the masks of training are left out", corpus.name());
    }
  }
  const int64_t vocab_size = stored.config().vocab_size;
  const bool may_start = tokenizer && stored.ReadsSpecialTokens() && !config.no_start_token;
  const std::optional<int32_t> start = may_start ? StartTokenOf(*tokenizer) : std::nullopt;
  if (start && *start >= vocab_size)
    Reject("the start token is {}, but {} has only {} tokens", *start, stored.name(), vocab_size);
  return {std::move(corpus), std::move(tokenizer), vocab_size, start};
}

std::vector<EvaluationKind> PretrainConfig::Evaluations() const {
  std::vector<std::string> zero_shot = {std::string(kEveryZeroShotTask)};
  for (const ZeroShotTask* task : ZeroShotTasksNamed(zero_shot)) zero_shot.push_back(task->name);
  return {{"perplexity", {"perplexity"}, PlanPerplexity, /*takes_several_inputs=*/true},
          {"zero-shot", zero_shot, PlanZeroShot}};
}

}  // namespace starmoe
