#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "data/glue/glue.h"
#include "data/text/inputs.h"
#include "data/vision/imagenet_c.h"
#include "engine/tensor/device_factory.h"
#include "recipes/eval/figures.h"
#include "recipes/eval/scorer.h"
#include "recipes/run/model_source.h"
#include "recipes/tasks/predict.h"

namespace starmoe {

struct EvaluationConfig {
  std::vector<std::string> tasks;
  std::vector<std::string> data;
  std::string tokenizer;
  std::vector<std::string> text_columns;  // Of a table. Empty for those of the model's training.
  std::vector<int64_t> severities;
  bool keeps_examples = false;

  DeviceConfig device;
  int64_t limit = 0;
  int64_t seq_len = 0;
  int64_t expert_ranks = 1;

  // For language models.
  TextOptions text;  // Its encoding is also that of a table.
  int64_t batch_tokens = ScoringOptions().batch_tokens;

  // For classifiers.
  int64_t batch_size = PredictOptions().batch_size;
  Split split = Split::kDev;
  std::string label_column;
  std::string classes;
  bool skip_broken = false;

  bool adapt = false;
  Adaptation adaptation = {kDefaultAdaptationRate};
  bool adapt_carry = false;

  void Describe(Fields& f);  // From `device` on.
};

struct TaskScores {
  std::string name;
  int64_t count;  // Of examples.
  std::vector<Figure> figures;
  std::vector<nlohmann::ordered_json> examples;  // The scores of each, if they are kept.
  std::string predictions;                       // For texts: the content of a file of them.
};

struct Scores {
  std::vector<TaskScores> tasks;
  std::vector<Figure> summary;  // Of several.
};

struct Evaluation {
  Scores frozen;
  std::optional<Scores> adapted;
  std::vector<CorruptedSet> corrupted;  // For imagenet_c: what each of the tasks is.
  int64_t seq_len;                      // 0 for images.
  Family family;
  DType compute_type;
  bool causal;
};

// Rejects what can be without reading data or weights.
void CheckEvaluation(const EvaluationConfig& config, const ModelSource& source, const Mesh& mesh);

// Every rank takes part, and gets the result.
Evaluation Evaluate(const EvaluationConfig& config, const ModelSource& source, Device& device);

}  // namespace starmoe
