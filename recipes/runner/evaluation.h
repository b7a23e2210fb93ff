#pragma once

#include "recipes/runner/runner.h"

// What `starmoe eval` does, whatever the model's task.

namespace starmoe {

struct Evaluation {
  EvaluationPlan plan;
  Scores frozen;
  std::optional<Scores> adapted;
  Precision precision;
  bool causal;
};

// Finds the evaluation that config.tasks asks for. Rejects all that can be rejected without
// reading data or weights.
EvaluationKind CheckEvaluation(const EvaluationConfig& config, const StoredModel& stored,
                               const Mesh& mesh);

// Every rank takes part, and gets the result.
Evaluation Evaluate(const EvaluationConfig& config, const StoredModel& stored, Device& device);

}  // namespace starmoe
