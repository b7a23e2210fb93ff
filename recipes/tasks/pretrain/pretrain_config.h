#pragma once

#include "data/synthetic/ginc.h"
#include "recipes/tasks/pretrain/pretrain_task.h"
#include "recipes/tasks/task_config.h"

namespace starmoe {

// One corpus of data.train or data.valid.
struct WeightedInputs {
  std::string written_weight;  // It is empty in a plain list.
  double weight = 1;
  std::vector<std::string> patterns;
};

// A list that starts with a number and a name is a blend, in which each number starts a corpus:
// [0.7, a, 0.3, b, c]. Any other list is one corpus.
std::vector<WeightedInputs> SplitByWeights(const std::vector<std::string>& list);

// Next-token prediction, on files of text or tokens, or on generated GINC data.
class PretrainConfig final : public TaskConfig {
 public:
  enum class Type { kFiles, kGinc };

  bool Suits(const ModelConfig& model) const override { return model.PredictsTokens(); }
  std::string ModelNoun() const override { return "a language model"; }

  void Describe(Fields& f) override;
  void Check(ModelConfig& model, Fields& f) const override;

  bool HasTrain() const override { return IsGinc() || TaskConfig::HasTrain(); }
  bool HasValid() const override {
    return IsGinc() ? ginc.valid_documents > 0 : TaskConfig::HasValid();
  }
  TokenizerUse UsesTokenizer() const override {
    return IsGinc() ? TokenizerUse::kNone : TokenizerUse::kOptional;
  }
  TokenizerSignature SignatureOfTokenizer(const TaskContext& context) const override;

  TaskData Open(const TaskContext& context, std::unique_ptr<Tokenizer> given) const override;
  TaskData RandomData(const TaskContext& context) const override;

  std::vector<EvaluationKind> Evaluations() const override;
  void PrepareProbe(EvaluationConfig& config, const StoredModel& stored) const override;

  // Reads text by document where it has documents, and otherwise in stretches of one length.
  Samples OpenProbeInputs(const EvaluationConfig& config, const StoredModel& stored,
                          SourceBudget budget) const override;

  bool IsGinc() const { return type == Type::kGinc; }
  int64_t ValidSamplesOf(int64_t all) const {
    return valid_samples > 0 ? std::min(all, valid_samples) : all;
  }

  Type type = Type::kFiles;
  TextOptions text;
  std::string cache;
  bool mask_documents = false;
  GincConfig ginc;

 private:
  void DescribeCorpora(Fields& f);
};

// These fill in `batches` and describe them. Without a tokenizer, one is trained if there is text.
TaskData OpenFiles(const PretrainConfig& config, const TaskContext& context,
                   std::unique_ptr<Tokenizer> tokenizer, PretrainData& batches);
TaskData GenerateGinc(const PretrainConfig& config, const TaskContext& context,
                      PretrainData& batches);

// The text or shards that `config` names, in the model's tokens. Its documents are masked if
// they were in the model's training.
struct ScoredCorpus {
  // Gives the `length + 1` tokens of a sample, cut as in training. The start token takes the place
  // of the first, which is no target, so the same tokens are scored with it and without.
  std::vector<int32_t> Stretch(int64_t index, int64_t length) const;
  Samples FirstStretches(int64_t count, int64_t length) const;

  Corpus corpus;
  std::shared_ptr<Tokenizer> tokenizer;  // Null for shards, unless the model has one that we read.
  int64_t vocab_size;
  std::optional<int32_t> start_token;  // Set if the model expects one before each text.
};
ScoredCorpus OpenCorpus(const EvaluationConfig& config, const StoredModel& stored);

}  // namespace starmoe
