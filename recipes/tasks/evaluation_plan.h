#pragma once

#include <nlohmann/json.hpp>

#include "data/glue/glue.h"
#include "data/text/inputs.h"
#include "engine/tensor/device_factory.h"
#include "recipes/model/stored_model.h"
#include "recipes/tasks/passes.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

inline constexpr int64_t kMostBatchTokens = 1 << 17;  // Routed rows are numbered in 32 bits.
inline constexpr int64_t kUsualBatchTokens = 2048, kUsualBatchSize = 32;

// The options of `starmoe eval`, by which `starmoe probe` also reads its data.
struct EvaluationConfig {
  std::vector<std::string> tasks;  // The names that --task gives, such as perplexity or mrpc.
  std::vector<std::string> data;
  std::string tokenizer;
  std::vector<std::string> text_columns;  // If empty, those that the model was trained on.
  std::vector<int64_t> severities;
  bool keeps_examples = false;

  // Describe has the keys from here on.
  DeviceConfig device;
  int64_t limit = 0;
  int64_t seq_len = 0;
  double memory_gib = 0;
  int64_t expert_ranks = 1;
  TextOptions text;  // Its encoding is also that of a table.
  bool no_start_token = false;
  int64_t batch_tokens = kUsualBatchTokens;
  int64_t batch_size = kUsualBatchSize;
  Split split = Split::kDev;
  std::string label_column;
  std::string classes;
  bool skip_broken = false;
  bool adapt = false;
  Adaptation adaptation = {kDefaultAdaptationRate};
  bool adapt_carry = false;

  void Describe(Fields& f);
};

// One metric of an evaluation.
struct Statistic {
  std::string name;
  double value;
  double standard_error;  // NaN for a single example.
};

Statistic MeanOf(std::string name, std::span<const double> values);

// The scores on one data set.
struct TaskScores {
  std::string name;
  int64_t count;  // The number of examples.
  std::vector<Statistic> statistics;
  std::vector<nlohmann::ordered_json> examples;  // Each example's scores, if they are kept.
  std::string predictions;                       // The content of the file for --predictions.
};

// What is to be scored. The data is opened before the weights, so that a mistake in it does not
// wait for them.
struct EvaluationPlan {
  struct Job {
    std::string name;
    std::function<TaskScores(const Model&, const PassOptions&)> run;  // It leaves the name empty.
    Samples samples = {};  // The job's data, if a probe can read it.
  };

  std::vector<Job> jobs;
  std::function<std::vector<Statistic>(const std::vector<TaskScores>&)> summarize;  // May be empty.
  int64_t seq_len = 0;                                                              // 0 for images.
  int64_t longest_pass = 0;        // The most tokens in a pass, where that may exceed batch_tokens.
  bool batches_by_tokens = false;  // The jobs heed batch_tokens, and not batch_size.

  // Each job's corruption and severity, if the jobs are to be shown as a grid of those.
  std::vector<std::pair<std::string, int64_t>> grid;
};

// One way in which `starmoe eval` scores a task's models.
struct EvaluationKind {
  std::string name;
  std::vector<std::string> tasks;  // The names for --task, of which several may be given at once.
  std::function<EvaluationPlan(const EvaluationConfig&, const StoredModel&)> plan;
  bool takes_several_inputs = false;
  bool writes_predictions = false;
  std::function<bool(const std::string&)> has_name = {};  // Set if names have other spellings too.
};

}  // namespace starmoe
