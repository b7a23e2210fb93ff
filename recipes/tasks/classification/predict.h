#pragma once

#include "recipes/tasks/classification/examples.h"
#include "recipes/tasks/evaluation_plan.h"

namespace starmoe {

// Each list is in the order of the examples.
struct Predictions {
  std::vector<double> values;  // They are like targets.
  std::vector<double> losses;  // Empty without targets.
  double experts_per_token;
};

// Every rank takes part, and gets the result. `batch_size` counts all ranks' examples, so that the
// number of ranks does not change adaptation.
Predictions Predict(const Model& model, const Examples& examples, int64_t batch_size,
                    const PassOptions& options = {});

// Makes the job of `starmoe eval` for a set. `places` says where each example was before --limit,
// and `write`, if given, turns the predictions into the content of a file.
using PredictionWriter = std::function<std::string(const Examples&, std::span<const double>)>;
EvaluationPlan::Job ScoringJob(const std::string& name, const Examples& examples,
                               const std::vector<int64_t>& places, const EvaluationConfig& config,
                               const PredictionWriter& write = {});

// Gives the model's config with the outputs' names from --classes. Rejects a model without a head.
ModelConfig Relabelled(const EvaluationConfig& config, const StoredModel& stored);

}  // namespace starmoe
