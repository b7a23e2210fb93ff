#include "recipes/model/saved_recipe.h"
#include "recipes/tasks/classification/predict.h"
#include "recipes/tasks/text_classification/text_classification.h"

namespace starmoe {
namespace {

int64_t TextLength(const EvaluationConfig& config, const StoredModel& stored) {
  if (config.seq_len == 0) return stored.is_imported() ? stored.context() : stored.seq_len();
  const int64_t longest = std::min(stored.config().LongestSequence(), kMostBatchTokens);
  if (config.seq_len >= 4 && config.seq_len <= longest) return config.seq_len;
  Reject("--seq-len must be from 4 to {} for {}", longest, stored.name());
}

EvaluationPlan::Job TextJob(const std::string& name, const LabelledTexts& texts,
                            const std::vector<int64_t>& places, MetricSet metrics,
                            const PredictionWriter& write, const EvaluationConfig& config,
                            const StoredModel& stored, TextReading reading) {
  const Examples examples =
      TextExamples(texts, metrics, *stored.RequireTokenizer(config.tokenizer),
                   TextLength(config, stored), Relabelled(config, stored), reading);
  return ScoringJob(name, examples, places, config, write);
}

// Columns that the options do not name are those that the model was trained on.
TableColumns ColumnsOf(const EvaluationConfig& config, const StoredModel& stored) {
  TableColumns columns{.regression = stored.config().IsRegression(),
                       .encoding = config.text.encoding};
  columns.texts = !config.text_columns.empty()
                      ? config.text_columns
                      : ValueAt(stored.recipe(), "data.text_columns", columns.texts);
  columns.label = !config.label_column.empty()
                      ? config.label_column
                      : ValueAt(stored.recipe(), "data.label_column", columns.label);
  if (columns.texts.size() > 2) Reject("--text-columns must name one or two columns");
  return columns;
}

EvaluationPlan PlanGlue(const EvaluationConfig& config, const StoredModel& stored,
                        TextReading reading) {
  EvaluationPlan plan{.seq_len = TextLength(config, stored)};
  const Labels outputs = Relabelled(config, stored).labels;
  for (const std::string& name : config.tasks) {
    const GlueTask* task = FindGlueTask(name);
    LabelledTexts texts = ReadGlue(*task, config.data[0], config.split);
    const std::vector<int64_t> places = ThinOut(texts, config.limit);
    if (std::max<size_t>(task->labels.size(), 1) != outputs.size()) {
      Reject("the head of {} has {} outputs, which is not what {} needs", stored.name(),
             outputs.size(), task->name);
    }
    // Published models of MNLI have its three labels in several orders.
    if (task->labels.size() == 3 && IsUnnamed(outputs)) {
      Reject(
          "{} does not say which output is which; --classes takes a file with entailment, neutral "
          "and contradiction in the order of its outputs, one a line",
          stored.name());
    }
    const auto write = [=](const Examples& examples, std::span<const double> predictions) {
      return GlueSubmission(*task, texts, examples.AsLabels(predictions));
    };
    plan.jobs.push_back(
        TextJob(task->name, texts, places, task->metrics, write, config, stored, reading));
  }
  return plan;
}

EvaluationPlan PlanTable(const EvaluationConfig& config, const StoredModel& stored,
                         TextReading reading) {
  const TableColumns columns = ColumnsOf(config, stored);
  const Labels labels = columns.regression ? Labels() : Relabelled(config, stored).labels;
  const Targets targets = config.label_column.empty() ? Targets::kOptional : Targets::kRequired;
  LabelledTexts texts = ReadTable({config.data.begin(), config.data.end()}, columns, targets,
                                  labels, Known::kOutputs);
  const std::vector<int64_t> places = ThinOut(texts, config.limit);
  const auto write = [=](const Examples&, std::span<const double> predictions) {
    return TablePredictions(texts, predictions);
  };
  const MetricSet metrics = columns.regression ? MetricSet::kCorrelation : MetricSet::kAccuracy;
  return {.jobs = {TextJob("table", texts, places, metrics, write, config, stored, reading)},
          .seq_len = TextLength(config, stored)};
}

}  // namespace

std::vector<EvaluationKind> TextClassificationConfig::Evaluations() const {
  EvaluationKind glue{.name = "GLUE",
                      .plan = [reading = reading_](
                                  const auto& config,
                                  const auto& stored) { return PlanGlue(config, stored, reading); },
                      .writes_predictions = true,
                      .has_name = FindGlueTask};
  for (const GlueTask& task : GlueTasks()) glue.tasks.push_back(task.name);
  const auto plan_table = [reading = reading_](const auto& config, const auto& stored) {
    return PlanTable(config, stored, reading);
  };
  return {
      glue,
      {"table", {"table"}, plan_table, /*takes_several_inputs=*/true, /*writes_predictions=*/true}};
}

void TextClassificationConfig::PrepareProbe(EvaluationConfig& config,
                                            const StoredModel& stored) const {
  const auto trained_on = ValueAt<std::string>(stored.recipe(), "data.task");
  if (config.tasks.empty()) config.tasks = {trained_on.empty() ? "table" : trained_on};
  if (config.seq_len > 0) return;
  config.seq_len =
      stored.is_imported() ? std::min(stored.context(), kUsualProbedLength) : stored.seq_len();
}

}  // namespace starmoe
