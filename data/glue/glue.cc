#include "data/glue/glue.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "data/glue/glue_files.h"
#include "data/labelled/labels.h"
#include "data/tables/records.h"
#include "data/tables/values.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

using Words = std::vector<std::string>;

constexpr double kTopSimilarity = 5;

// Whether GLUE's own files, and so a submission, have the labels' words rather than their indices.
bool SpellsLabels(const GlueTask& task) {
  return !task.labels.empty() && task.labels.front() == "entailment";
}

const char* NameOf(Split split) {
  return split == Split::kTrain ? "training" : split == Split::kDev ? "dev" : "test";
}

void SetTargets(const GlueTask& task, const Path& file, std::vector<Row>& rows) {
  if (task.labels.empty()) {
    SetValueTargets(rows);
    for (const Row& row : rows) {
      if (row.example.target >= 0 && row.example.target <= kTopSimilarity) continue;
      Reject("{}: the score {} is not from 0 to {}", row.location, row.label, kTopSimilarity);
    }
    return;
  }
  // Programs number the labels that GLUE spells out in different orders. Only the hub's is known.
  const bool has_indices =
      NumberIn(rows.front().label) && (HoldsRecords(file) || !SpellsLabels(task));
  Words indices;
  for (size_t i = 0; i < task.labels.size(); ++i) indices.push_back(std::to_string(i));
  SetClassTargets(rows, has_indices ? indices : task.labels);
}

}  // namespace

const std::vector<GlueTask>& GlueTasks() {
  static const Words kTwoWays = {"entailment", "not_entailment"},
                     kThreeWays = {"entailment", "neutral", "contradiction"};
  static const std::vector<GlueTask> kTasks = {
      {"cola", {"unacceptable", "acceptable"}, MetricSet::kMatthews},
      {"sst2", {"negative", "positive"}, MetricSet::kAccuracy},
      {"mrpc", {"not_equivalent", "equivalent"}, MetricSet::kAccuracyAndF1},
      {"stsb", {}, MetricSet::kCorrelation},
      {"qqp", {"not_duplicate", "duplicate"}, MetricSet::kAccuracyAndF1},
      {"mnli", kThreeWays, MetricSet::kAccuracy},
      {"qnli", kTwoWays, MetricSet::kAccuracy},
      {"rte", kTwoWays, MetricSet::kAccuracy},
      {"wnli", {"not_entailment", "entailment"}, MetricSet::kAccuracy},
      {"mnli_mismatched", kThreeWays, MetricSet::kAccuracy},
      {"ax", kThreeWays, MetricSet::kMatthews}};
  return kTasks;
}

const GlueTask* FindGlueTask(std::string_view name) {
  const auto bare = [](std::string_view spelling) {
    std::string letters = absl::AsciiStrToLower(std::string(spelling));
    std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
    return letters;
  };
  std::string wanted = bare(name);
  if (wanted == "mnlim" || wanted == "mnlimatched") wanted = "mnli";
  if (wanted == "mnlimm") wanted = "mnlimismatched";
  for (const GlueTask& task : GlueTasks()) {
    if (bare(task.name) == wanted) return &task;
  }
  return nullptr;
}

std::vector<Path> GlueFiles(const GlueTask& task, const Path& location, Split split) {
  const bool is_folder = std::filesystem::is_directory(location);
  const GlueTask* owner = TaskOfFolder(is_folder ? location : location / "..");
  // Several tasks have the same columns, so only the name can tell.
  const bool is_foreign = owner != nullptr && owner->labels != task.labels;
  if (!is_folder) {
    if (is_foreign) {
      Reject("{} is in the folder of {}; if it really is the data of {}, move it out",
             location.string(), owner->name, task.name);
    }
    return {location};
  }
  std::vector<Path> files = CandidatesFor(task, location, split);
  if (!files.empty()) {
    RequireOneWhole(files);
    return files;
  }
  const Words names = SplitNames(task, split);
  if (names.empty()) Reject("{} is only a test set, for a model of mnli", task.name);
  if (owner != nullptr && owner->name != task.name && (is_foreign || owner->name != "mnli")) {
    Reject("{} is the folder of {}, not of {}", location.string(), owner->name, task.name);
  }
  Fail(
      ErrorCode::kNotFound,
      "{} has no {} set of {}: looked for '{}' as TSV, JSON lines or Parquet, in the task's folder",
      location.string(), NameOf(split), task.name, fmt::join(names, "' or '"));
}

LabelledTexts ReadGlueFiles(const GlueTask& task, const std::vector<Path>& files) {
  std::vector<Row> rows;
  for (const Path& file : files)
    std::ranges::move(ReadGlueRows(task, file), std::back_inserter(rows));
  LabelledTexts texts{.name = files.front().string(), .labels = task.labels};
  if (rows.empty()) Reject("{} has no examples", texts.name);
  texts.has_targets = !LabelsAreHidden(rows) &&
                      std::ranges::any_of(rows, [](const Row& row) { return !row.label.empty(); });
  if (texts.has_targets) SetTargets(task, files.front(), rows);
  texts.examples = ExamplesOf(std::move(rows));
  return texts;
}

LabelledTexts ReadGlue(const GlueTask& task, const Path& location, Split split) {
  const std::vector<Path> files = GlueFiles(task, location, split);
  LabelledTexts texts = ReadGlueFiles(task, files);
  if (!texts.has_targets &&
      (split == Split::kTrain || (split == Split::kDev && files.front() != location))) {
    Reject("{} has no labels, so it cannot be the {} set of {}", texts.name, NameOf(split),
           task.name);
  }
  return texts;
}

bool HasGlueSplit(const GlueTask& task, const Path& location, Split split) {
  return !CandidatesFor(task, location, split).empty();
}

std::string GlueSubmission(const GlueTask& task, const LabelledTexts& texts,
                           std::span<const double> predictions) {
  STARMOE_CHECK(predictions.size() == texts.examples.size());
  std::string table = "index\tprediction\n";
  for (size_t i = 0; i < predictions.size(); ++i) {
    const std::string& id = texts.examples[i].id;
    if (std::isnan(predictions[i])) {
      Fail(ErrorCode::kInternal, "the prediction for example {} of {} is NaN", id, texts.name);
    }
    const double value = predictions[i];
    table += fmt::format("{}\t{}\n", TsvValue(id),
                         task.labels.empty()
                             ? fmt::format("{:.3f}", std::min(std::max(0., value), kTopSimilarity))
                         : SpellsLabels(task) ? task.labels.at(static_cast<size_t>(value))
                                              : std::to_string(static_cast<int>(value)));
  }
  return table;
}

}  // namespace starmoe
