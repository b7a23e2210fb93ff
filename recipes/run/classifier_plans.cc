#include <cmath>

#include "data/labelled/table.h"
#include "engine/base/error.h"
#include "engine/config/scalars.h"
#include "recipes/eval/corruptions.h"
#include "recipes/run/evaluation_plan.h"

namespace starmoe {
namespace {

using Context = EvaluationPlan::Context;

// From predictions to the content of a file.
using Writer = std::function<std::string(const Examples&, std::span<const double>)>;

std::vector<Figure> FiguresOf(const Examples& examples, const Predictions& predictions) {
  if (examples.targets.empty()) return {};
  std::vector<Figure> figures;
  for (const auto& [name, value] : examples.Score(predictions.values).metrics) {
    const auto freedom = static_cast<double>(examples.size - 1);
    figures.push_back(
        {name, value, name == "acc" ? std::sqrt(value * (1 - value) / freedom) : NAN});
  }
  figures.push_back(MeanOf("loss", predictions.losses));
  return figures;
}

// Where each example was in its set before --limit.
using Places = std::vector<int64_t>;

TaskScores ScoreSet(const Examples& examples, const Places& places, const EvaluationConfig& config,
                    const Context& c, const Writer& write = {}) {
  const Predictions predictions =
      Predict(c.model.classifier(), examples, {config.batch_size, c.adaptation, c.progress});
  TaskScores scores{.count = examples.size, .figures = FiguresOf(examples, predictions)};
  if (write) scores.predictions = write(examples, predictions.values);
  const bool is_regression = (*c.model).config().IsRegression();
  const auto number = [&](double value) {
    return is_regression ? nlohmann::ordered_json(value)
                         : nlohmann::ordered_json(std::llround(value));
  };
  for (int64_t i = 0; config.keeps_examples && i < examples.size; ++i) {
    auto& example = scores.examples.emplace_back();
    example["example"] = places[i];
    example["prediction"] = number(predictions.values[i]);
    if (examples.targets.empty()) continue;
    example["gold"] = number(examples.targets[i]);
    example["loss"] = predictions.losses[i];
  }
  return scores;
}

// The model's config, with the outputs' names from the class list, if there is one.
ModelConfig Relabelled(const EvaluationConfig& config, const ModelSource& source) {
  ModelConfig model = source.config();
  if (config.classes.empty()) return model;
  model.labels = ReadClassList(config.classes);
  if (model.labels.size() == source.config().labels.size()) return model;
  Reject("{} lists {} classes, but the head of {} has {} outputs", config.classes,
         model.labels.size(), source.name(), source.config().labels.size());
}

int64_t TextLength(const EvaluationConfig& config, const ModelSource& source) {
  if (config.seq_len > 0) return config.seq_len;
  return source.is_imported() ? source.context() : source.seq_len();
}

EvaluationPlan::Job TextJob(const std::string& name, const LabelledTexts& texts,
                            const Places& places, MetricSet metrics, const Writer& write,
                            const EvaluationConfig& config, const ModelSource& source) {
  const Examples examples =
      TextExamples(texts, metrics, *RequireTokenizer(source, config.tokenizer),
                   TextLength(config, source), Relabelled(config, source));
  return {name,
          [=, &config](const Context& c) { return ScoreSet(examples, places, config, c, write); },
          examples};
}

TableColumns ColumnsOf(const EvaluationConfig& config, const ModelSource& source) {
  TableColumns columns{.regression = source.config().IsRegression(),
                       .encoding = config.text.encoding};
  if (const ConfigNode* own = source.data().Find("text_columns"))
    Decode(*own, "data", columns.texts);
  if (const ConfigNode* own = source.data().Find("label_column"))
    Decode(*own, "data", columns.label);
  if (!config.text_columns.empty()) columns.texts = config.text_columns;
  if (!config.label_column.empty()) columns.label = config.label_column;
  if (columns.texts.size() > 2) Reject("--text-columns must name one or two columns");
  return columns;
}

}  // namespace

EvaluationPlan PlanGlue(const EvaluationConfig& config, const ModelSource& source) {
  EvaluationPlan plan{.seq_len = TextLength(config, source)};
  for (const std::string& name : config.tasks) {
    const GlueTask* task = FindGlueTask(name);
    LabelledTexts texts = ReadGlue(*task, config.data[0], config.split);
    const Places places = ThinOut(texts, config.limit);
    if (std::max<size_t>(task->labels.size(), 1) != source.config().labels.size()) {
      Reject("the head of {} has {} outputs, which is not what {} needs", source.name(),
             source.config().labels.size(), task->name);
    }
    // Published models of MNLI have its three labels in several orders.
    if (task->labels.size() == 3 && IsUnnamed(Relabelled(config, source).labels)) {
      Reject(
          "{} does not say which output is which; --classes takes a file with entailment, neutral "
          "and contradiction in the order of its outputs, one a line",
          source.name());
    }
    const Writer write = [=](const Examples& examples, std::span<const double> predictions) {
      return GlueSubmission(*task, texts, examples.AsLabels(predictions));
    };
    plan.jobs.push_back(TextJob(task->name, texts, places, task->metrics, write, config, source));
  }
  return plan;
}

EvaluationPlan PlanTable(const EvaluationConfig& config, const ModelSource& source) {
  const TableColumns columns = ColumnsOf(config, source);
  const std::vector<std::string> labels =
      columns.regression ? std::vector<std::string>() : Relabelled(config, source).labels;
  const Targets targets = config.label_column.empty() ? Targets::kOptional : Targets::kRequired;
  LabelledTexts texts = ReadTable({config.data.begin(), config.data.end()}, columns, targets,
                                  labels, Known::kOutputs);
  const Places places = ThinOut(texts, config.limit);
  const Writer write = [=](const Examples&, std::span<const double> predictions) {
    return TablePredictions(texts, predictions);
  };
  const MetricSet metrics = columns.regression ? MetricSet::kCorrelation : MetricSet::kAccuracy;
  return {.jobs = {TextJob("table", texts, places, metrics, write, config, source)},
          .seq_len = TextLength(config, source)};
}

EvaluationPlan PlanImages(const EvaluationConfig& config, const ModelSource& source) {
  const ModelConfig model = Relabelled(config, source);
  ImageSet images = OpenImages(config.data[0], config.skip_broken);
  const Places places = ThinOut(images, config.limit);
  const Examples examples = ImageExamples(std::move(images), PlainImageOptions(model.image), model);
  return {
      .jobs = {{"imagenet",
                [=, &config](const Context& c) { return ScoreSet(examples, places, config, c); },
                examples}}};
}

// The full set has millions of files, so each part is listed when its turn comes.
EvaluationPlan PlanCorruptions(const EvaluationConfig& config, const ModelSource& source) {
  EvaluationPlan plan{.corrupted = ChooseCorruptedSets(config.data[0], config.severities)};
  const ModelConfig model = Relabelled(config, source);
  for (const CorruptedSet& set : plan.corrupted) {
    plan.jobs.push_back(
        {fmt::format("{}/{}", set.corruption, set.severity), [=, &config](const Context& c) {
           ImageSet images = OpenImages(set.folder, config.skip_broken);
           const Places places = ThinOut(images, config.limit);
           return ScoreSet(CorruptedExamples(std::move(images), model), places, config, c);
         }});
  }
  plan.summarize = [sets = plan.corrupted](const std::vector<TaskScores>& tasks) {
    std::vector<double> accuracies(tasks.size());
    std::ranges::transform(tasks, accuracies.begin(),
                           [](const TaskScores& task) { return task.figures[0].value; });
    return SummarizeCorruptions(sets, accuracies, tasks[0].count);
  };
  return plan;
}

}  // namespace starmoe
