#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "engine/tensor/device_factory.h"
#include "recipes/eval/figures.h"
#include "recipes/eval/scorer.h"
#include "recipes/run/model_source.h"

namespace starmoe {

struct EvaluationConfig {
  std::vector<std::string> tasks;  // "perplexity" alone, or zero-shot tasks.
  std::vector<std::string> data;
  std::string tokenizer;

  DeviceConfig device;
  std::string text_field = "text";
  int64_t limit = 0;
  int64_t seq_len = 0;
  int64_t batch_tokens = ScoringOptions().batch_tokens;
  int64_t expert_ranks = 1;

  void Describe(Fields& f);  // From `device` on.
};

struct TaskScores {
  std::string name;
  std::vector<Figure> figures;
  std::vector<nlohmann::ordered_json> examples;  // The scores of each.
};

struct Evaluation {
  std::vector<TaskScores> tasks;
  std::optional<Figure> mean;  // Of several.
  int64_t seq_len;
  DType compute_type;
  bool causal;
};

// Rejects what can be without reading data or weights.
void CheckEvaluation(const EvaluationConfig& config, const ModelSource& source, const Mesh& mesh);

// Every rank takes part, and gets the result.
Evaluation Evaluate(const EvaluationConfig& config, const ModelSource& source, Device& device);

}  // namespace starmoe
