#pragma once

#include "recipes/runner/evaluation.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {

Json AsJson(const Evaluation& evaluation, const EvaluationConfig& config);

void PrintTable(const Evaluation& evaluation, const EvaluationConfig& config);

// A line of JSON for each example.
std::string ExampleLines(const Evaluation& evaluation);

}  // namespace starmoe::cli
