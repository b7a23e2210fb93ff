#pragma once

#include <functional>
#include <string>
#include <vector>

#include "recipes/run/evaluation.h"
#include "recipes/run/loaded_model.h"
#include "recipes/tasks/sources.h"

namespace starmoe {

// The most tokens in one source.
int64_t ProbedLength(const EvaluationConfig& config, const ModelSource& source);

// The task whose data a model is probed on, unless the user names one.
std::string UsualTask(const ModelSource& source);

// Reads the data as `eval` would, but for a language model by document. The data is opened now,
// so that a mistake in it does not wait for the weights, and meets the model later.
std::function<Sources(const LoadedModel&)> OpenSources(const EvaluationConfig& config,
                                                       const ModelSource& source,
                                                       SourceBudget budget);

}  // namespace starmoe
