#include "recipes/tasks/pretrain/zero_shot.h"

#include <algorithm>
#include <cmath>

#include "data/core/utf8.h"
#include "data/zero_shot/python_text.h"
#include "data/zero_shot/task_files.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// The choice's tokens are those that the joined text has beyond the prompt's own count, and white
// space at the end of the prompt belongs to the choice.
ScoreRequest Tokenize(const std::string& prompt, const std::string& choice,
                      const Tokenizer& tokenizer) {
  std::vector<int32_t> tokens = tokenizer.EncodeWithSpecialTokens(python::StripEnd(prompt));
  const std::vector<int32_t> joined = tokenizer.EncodeWithSpecialTokens(prompt + " " + choice);
  const int64_t scored = std::max<int64_t>(0, std::ssize(joined) - std::ssize(tokens));
  if (tokens.empty()) {
    tokens = {tokenizer.start_of_text() >= 0 ? tokenizer.start_of_text() : tokenizer.end_of_text()};
  }
  tokens.insert(tokens.end(), joined.end() - scored, joined.end());
  return {tokens, scored};
}

Answer Judge(const Question& question, std::span<const Score> scores) {
  Answer answer{.gold = question.gold};
  std::vector<double> by_length;
  for (size_t i = 0; i < scores.size(); ++i) {
    answer.log_probabilities.push_back(scores[i].log_probability);
    by_length.push_back(scores[i].log_probability /
                        static_cast<double>(CountCharacters(question.choices[i])));
  }
  const auto picks_gold = [&](const std::vector<double>& merits) {
    return std::ranges::max_element(merits) - merits.begin() == question.gold;
  };
  answer.correct = scores.size() == 1 ? scores[0].greedy : picks_gold(answer.log_probabilities);
  answer.correct_by_length = picks_gold(by_length);
  return answer;
}

}  // namespace

ZeroShotSet::ZeroShotSet(const ZeroShotTask& task, const Path& data, const Tokenizer& tokenizer,
                         const Options& options)
    : task_(&task), questions_(ReadQuestions(task, data, options.limit)) {
  int64_t cut = 0, overlong = 0;
  for (const Question& question : questions_) {
    for (const std::string& choice : question.choices) {
      ScoreRequest request = Tokenize(question.prompt, choice, tokenizer);
      if (request.scored == 0) Reject("{}: the choice '{}' adds no token", question.origin, choice);
      for (const int32_t token : request.tokens) {
        if (token >= 0 && token < options.vocab_size) continue;
        Reject("{}: the tokenizer gives token {}, outside the model's vocabulary of {}",
               question.origin, token, options.vocab_size);
      }
      const int64_t excess =
          std::ssize(request.tokens) - std::max(options.context, request.scored) - 1;
      if (excess > 0) request.tokens.erase(request.tokens.begin(), request.tokens.begin() + excess);
      cut += excess > 0 ? 1 : 0;
      overlong += request.scored > options.context ? 1 : 0;
      request.check_greedy = question.choices.size() == 1;
      requests_.push_back(std::move(request));
    }
  }
  if (cut > 0) {
    Warn("{}: {} of {} choices lose the start of their prompt to a context of {} tokens", task.name,
         cut, requests_.size(), options.context);
  }
  if (overlong > 0)
    Warn("{}: {} are longer than that by themselves, and run whole", task.name, overlong);
}

uint64_t ZeroShotSet::Fingerprint() const {
  uint64_t hash = 0;
  for (const Question& question : questions_) {
    hash = Hash(question.prompt, hash + question.gold);
    for (const std::string& choice : question.choices) hash = Hash(choice, hash);
  }
  return hash;
}

int64_t ZeroShotSet::longest_input() const {
  int64_t longest = 0;
  for (const ScoreRequest& r : requests_) longest = std::max(longest, std::ssize(r.tokens) - 1);
  return longest;
}

ZeroShotResult ZeroShotSet::Evaluate(const Model& model, int64_t batch_tokens,
                                     const PassOptions& options) const {
  const std::vector<Score> scores = ScoreAll(model, requests_, batch_tokens, options);
  ZeroShotResult result{task_->name};
  std::vector<double> correct, correct_by_length, losses;
  std::span<const Score> rest = scores;
  for (const Question& question : questions_) {
    const Answer& answer =
        result.answers.emplace_back(Judge(question, rest.first(question.choices.size())));
    rest = rest.subspan(question.choices.size());
    correct.push_back(answer.correct ? 1 : 0);
    correct_by_length.push_back(answer.correct_by_length ? 1 : 0);
    losses.push_back(-answer.log_probabilities[answer.gold]);
  }
  using Metric = ZeroShotTask::Metric;
  if (task_->beside_acc == Metric::kPerplexity)
    result.statistics = {PerplexityOf(MeanOf("", losses))};
  result.statistics.push_back(MeanOf("acc", correct));
  if (task_->beside_acc == Metric::kAccNorm) {
    result.statistics.push_back(MeanOf("acc_norm", correct_by_length));
  }
  return result;
}

std::vector<ZeroShotSet> OpenZeroShotSets(const std::vector<std::string>& names, const Path& data,
                                          const Tokenizer& tokenizer,
                                          const ZeroShotSet::Options& options) {
  const std::vector<const ZeroShotTask*> tasks = ZeroShotTasksNamed(names);
  if (!std::filesystem::exists(data)) Reject("there is no file or folder {}", data.string());
  std::vector<ZeroShotSet> sets;
  for (const ZeroShotTask* task : tasks) {
    const std::optional<Path> own = FolderOfTask(*task, data);
    if (!own && tasks.size() > 1) {
      Reject("for several tasks, {} must have a folder for each, but has no {}", data.string(),
             task->name);
    }
    sets.emplace_back(*task, own.value_or(data), tokenizer, options);
  }
  return sets;
}

Statistic MeanOverTasks(std::span<const ZeroShotResult> results) {
  double sum = 0, variance = 0;
  for (const ZeroShotResult& result : results) {
    sum += result.statistics.back().value;
    variance += std::pow(result.statistics.back().standard_error, 2);
  }
  const auto count = static_cast<double>(results.size());
  return {"mean", sum / count, std::sqrt(variance) / count};
}

}  // namespace starmoe
