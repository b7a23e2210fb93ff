#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/text/tokenizer.h"
#include "data/zero_shot/tasks.h"
#include "recipes/tasks/pretrain/scorer.h"

namespace starmoe {

struct Answer {
  std::vector<double> log_probabilities;  // One for each choice.
  int64_t gold;
  bool correct;
  bool correct_by_length;  // The same after dividing each by its choice's characters.
};

struct ZeroShotResult {
  std::string task;
  std::vector<Answer> answers;
  std::vector<Statistic> statistics;  // The last is the one that counts towards the mean of tasks.
};

// A task's questions, read and tokenized once, and scored as lm-evaluation-harness does.
class ZeroShotSet {
 public:
  struct Options {
    int64_t limit;  // Only so many of the first questions are read; 0 for all.
    int64_t context;
    int64_t vocab_size;
  };

  ZeroShotSet(const ZeroShotTask& task, const Path& data, const Tokenizer& tokenizer,
              const Options& options);

  const std::string& name() const { return task_->name; }

  // A hash of the questions and their answers.
  uint64_t Fingerprint() const;

  // The most tokens that the model is given at once.
  int64_t longest_input() const;

  ZeroShotResult Evaluate(const Model& model, int64_t batch_tokens,
                          const PassOptions& options = {}) const;

 private:
  const ZeroShotTask* task_;
  std::vector<Question> questions_;
  std::vector<ScoreRequest> requests_;  // One for each choice of each question.
};

// For several tasks, `data` is a folder with one for each.
std::vector<ZeroShotSet> OpenZeroShotSets(const std::vector<std::string>& names, const Path& data,
                                          const Tokenizer& tokenizer,
                                          const ZeroShotSet::Options& options);

// Takes the plain mean of acc_norm where a task has it, and otherwise of acc.
Statistic MeanOverTasks(std::span<const ZeroShotResult> results);

}  // namespace starmoe
