#pragma once

#include "data/labelled/table.h"
#include "recipes/tasks/classification/classification_config.h"

namespace starmoe {

// How a model reads a labelled text. The defaults suit an encoder.
struct TextReading {
  Tokenizer::SpecialTokens special_tokens = Tokenizer::SpecialTokens::kAlways;
  Examples::Pool pool = nullptr;
};

// A label or a value for each text or pair of texts, from GLUE or from a user's own table.
class TextClassificationConfig : public ClassificationConfig {
 public:
  explicit TextClassificationConfig(TextReading reading = {}) : reading_(reading) {}

  bool Suits(const ModelConfig& model) const override {
    return !model.ReadsImages() && !model.ReadsLeftToRight();
  }
  std::string ModelNoun() const override { return "a BERT"; }

  void SetDefaults(const ModelConfig& model) override;
  void Describe(Fields& f) override;

  bool HasValid() const override { return !glue_task_.empty() || TaskConfig::HasValid(); }
  TokenizerUse UsesTokenizer() const override { return TokenizerUse::kRequired; }

  TaskData Open(const TaskContext& context, std::unique_ptr<Tokenizer> given) const override;
  TaskData RandomData(const TaskContext& context) const override;

  std::vector<EvaluationKind> Evaluations() const override;
  void PrepareProbe(EvaluationConfig& config, const StoredModel& stored) const override;

  TextReading reading() const { return reading_; }

 private:
  struct Files {
    std::vector<Path> train, valid;
    bool trains_on_held_out = false;
  };

  Files FindFiles(const Path& out) const;

  TextReading reading_;
  std::string glue_task_;  // Empty for a user's own table.
  TableColumns columns_;
};

// Tokenizes the texts. Rejects labels that do not fit the model's head.
Examples TextExamples(const LabelledTexts& texts, MetricSet metrics, const Tokenizer& tokenizer,
                      int64_t seq_len, const ModelConfig& model, TextReading reading = {});

// This is KeepStratified, except that of texts without labels the first are left.
std::vector<int64_t> ThinOut(LabelledTexts& texts, int64_t most);

}  // namespace starmoe
