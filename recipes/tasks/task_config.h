#pragma once

#include "engine/train/train_config.h"
#include "recipes/model/run_inputs.h"
#include "recipes/tasks/evaluation_plan.h"
#include "recipes/tasks/model_task.h"

namespace starmoe {

// The size of a tokenizer that is trained on the spot, unless model.vocab_size gives another.
inline constexpr int64_t kDefaultVocabSize = 8192;

// Probes cut a text to this many tokens, or to the model's context if that is shorter.
inline constexpr int64_t kUsualProbedLength = 1024;

// What a task needs of the rest of the recipe to open its data.
struct TaskContext {
  const ModelConfig& model;
  const TrainConfig& train;
  const StoredModel* parent;  // The model that model.init_from names, or null.
  const std::string& out;
  uint64_t seed;
  int64_t ranks;
};

// A task's data, opened.
struct TaskData {
  std::function<std::unique_ptr<ModelTask>(const Model&)> new_task;
  std::shared_ptr<const Tokenizer> tokenizer;  // May be null.

  // The data settles these keys of the model.
  int64_t vocab_size;
  std::vector<std::string> labels;

  // These describe the training set.
  std::string name;
  int64_t samples, tokens;
  uint64_t fingerprint;

  int64_t valid_samples = 0;  // The held-out samples that are scored.
  RunInputs inputs;
  bool trains_on_held_out = false;

  // Adds the held-out set to `inputs`, along with how many of its samples are scored.
  void RecordValid(const std::string& valid_name, uint64_t valid_fingerprint, int64_t scored);
};

// Identifies the tokenizer that a recipe will use, so that a study can tell whether its arms share
// one. A string is empty if it is unknown.
struct TokenizerSignature {
  std::string vocabulary;  // Identifies what the ids mean. Shards record this too.
  std::string rules;       // Identifies how text is split. Only the tokenizer itself can tell.
};

// A type of task, which a recipe's `task` picks, and whose options are the recipe's `data` section.
// It opens that data, makes the ModelTask that has the loss, and says how to evaluate and probe.
class TaskConfig {
 public:
  enum class TokenizerUse { kNone, kOptional, kRequired };

  virtual ~TaskConfig() = default;

  // Which models it trains, and what messages call one: "a language model".
  virtual bool Suits(const ModelConfig& model) const = 0;
  virtual std::string ModelNoun() const = 0;

  // A recipe calls these three in turn. The last checks rules that involve the model's keys, in
  // the recipe's top-level section, and may settle some of those keys.
  virtual void SetDefaults(const ModelConfig&) {}
  virtual void Describe(Fields& f) = 0;
  virtual void Check(ModelConfig&, Fields&) const {}

  virtual bool HasTrain() const { return !train.empty(); }
  virtual bool HasValid() const { return !valid.empty() || valid_fraction > 0; }
  virtual TokenizerUse UsesTokenizer() const = 0;

  // Reads no data and trains no tokenizer. Only a task whose loss is per token gives one.
  virtual TokenizerSignature SignatureOfTokenizer(const TaskContext&) const { return {}; }

  // `given` may be null.
  virtual TaskData Open(const TaskContext& context, std::unique_ptr<Tokenizer> given) const = 0;

  // Makes random samples of the greatest length, for a dry run or a benchmark. There is one
  // micro-batch of them to evaluate on.
  virtual TaskData RandomData(const TaskContext& context) const = 0;

  // The rest are for a trained model, and read none of the keys.
  virtual std::vector<EvaluationKind> Evaluations() const = 0;

  // Fills in what the options of `starmoe probe` leave open: the evaluation and the length.
  virtual void PrepareProbe(EvaluationConfig& config, const StoredModel& stored) const = 0;

  // Picks the states that the head reads, from all that the model gives for an input.
  virtual Tensor HeadInputs(const Model&, const ModelInput&, const Tensor& states) const {
    return states;
  }

  // Opens the samples that the evaluation scores.
  Samples OpenScoredSamples(const EvaluationConfig& config, const StoredModel& stored) const;

  // Opens the data to probe on. By default it is that of the evaluation.
  virtual Samples OpenProbeInputs(const EvaluationConfig& config, const StoredModel& stored,
                                  SourceBudget budget) const;

  // Finds the evaluation that has this name for --task, in any letter case.
  std::optional<EvaluationKind> FindEvaluation(const std::string& name) const;

  // Opens the tokenizer that data.tokenizer names or that the parent has; else returns null.
  std::unique_ptr<Tokenizer> GivenTokenizer(const StoredModel* parent) const;

  // Every task has these keys, as far as it declares them.
  std::vector<std::string> train, valid;
  double valid_fraction = 0;
  std::string tokenizer;
  int64_t seq_len = 256;
  bool shuffle = true;
  int64_t valid_samples = 0;

 protected:
  // These declare train, valid and valid_fraction; then shuffle and valid_samples; and encoding.
  void DescribeFiles(Fields& f, std::string_view train_help, std::string_view hold_out_help);
  void DescribeSampling(Fields& f);
  static void DescribeEncoding(Fields& f, std::string& encoding);
};

// Draws ids by Zipf's law, so that they are as uneven in frequency as words are.
std::vector<int32_t> RandomTokens(uint64_t seed, int64_t first, int64_t count, int64_t vocab_size);

}  // namespace starmoe
