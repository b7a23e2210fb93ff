#pragma once

#include "recipes/tasks/evaluation_plan.h"
#include "routing/geometry/probe_config.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {

// Opens a model to be run, with the arguments' overrides and replay.
StoredModel OpenModel(const ModelArguments& arguments);

// Says how to read the arguments' data, as a probe would. Rejects a model without experts.
EvaluationConfig ReadingOf(const WatchArguments& arguments, const StoredModel& stored);

// The same, as eval would.
EvaluationConfig ScoredReadingOf(const WatchArguments& arguments, const StoredModel& stored);

// The probes' settings, before any model has settled their defaults.
geometry::ProbeConfig ProbeConfigOf(const ProbeArguments& arguments);

}  // namespace starmoe::cli
