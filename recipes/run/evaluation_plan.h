#pragma once

#include <functional>
#include <optional>

#include "data/text/corpus.h"
#include "recipes/run/evaluation.h"
#include "recipes/run/loaded_model.h"

namespace starmoe {

// What is to be scored. The data is opened before the weights, so that a mistake in it does not
// wait for them.
struct EvaluationPlan {
  // What one pass over a task is given.
  struct Context {
    const LoadedModel& model;
    Adaptation adaptation;
    std::function<void(double)> progress;
  };

  struct Job {
    std::string name;
    std::function<TaskScores(const Context&)> run;  // The name is filled in afterwards.
    Examples examples = {};                         // Of a classifier, if they are open already.
  };

  std::vector<Job> jobs;
  std::function<std::vector<Figure>(const std::vector<TaskScores>&)> summarize;  // May be empty.
  int64_t seq_len = 0;
  std::vector<CorruptedSet> corrupted;
};

// The text or shards that `config` names, in the model's tokens.
struct ScoredCorpus {
  Corpus corpus;
  std::unique_ptr<Tokenizer> tokenizer;  // Null for shards, unless the model has one that we read.
};

ScoredCorpus OpenCorpus(const EvaluationConfig& config, const ModelSource& source);

// The arguments must outlive the plan.
EvaluationPlan PlanTasks(const EvaluationConfig& config,
                         const ModelSource& source);  // By the task.
EvaluationPlan PlanPerplexity(const EvaluationConfig& config, const ModelSource& source);
EvaluationPlan PlanZeroShot(const EvaluationConfig& config, const ModelSource& source);
EvaluationPlan PlanGlue(const EvaluationConfig& config, const ModelSource& source);
EvaluationPlan PlanTable(const EvaluationConfig& config, const ModelSource& source);
EvaluationPlan PlanImages(const EvaluationConfig& config, const ModelSource& source);
EvaluationPlan PlanCorruptions(const EvaluationConfig& config, const ModelSource& source);

}  // namespace starmoe
