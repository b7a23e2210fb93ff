#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/labelled/labelled_texts.h"
#include "data/labelled/metrics.h"
#include "engine/base/file.h"

namespace starmoe {

struct GlueTask {
  std::string name;
  std::vector<std::string> labels;  // In the hub's order; empty for regression.
  MetricSet metrics;
};

// The tasks are cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte and wnli; then mnli_mismatched and ax,
// which are further test sets for MNLI.
const std::vector<GlueTask>& GlueTasks();

// Finds a task by its name in any letter case, with or without hyphens. Null if there is none.
const GlueTask* FindGlueTask(std::string_view name);

enum class Split { kTrain, kDev, kTest };

// Reads a split. `location` is the task's folder, a folder of such folders, or the file itself.
LabelledTexts ReadGlue(const GlueTask& task, const Path& location, Split split);

// The two halves of ReadGlue, except that labels are not required.
std::vector<Path> GlueFiles(const GlueTask& task, const Path& location, Split split);
LabelledTexts ReadGlueFiles(const GlueTask& task, const std::vector<Path>& files);

// Whether `location` is a folder in which ReadGlue would find that split.
bool HasGlueSplit(const GlueTask& task, const Path& location, Split split);

// The text of the task's file in a GLUE submission. Predictions are class indices or values.
std::string GlueSubmission(const GlueTask& task, const LabelledTexts& texts,
                           std::span<const double> predictions);

}  // namespace starmoe
