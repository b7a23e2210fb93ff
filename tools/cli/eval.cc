#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <set>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/comm/team.h"
#include "recipes/recipe/layout.h"
#include "recipes/runner/evaluation.h"
#include "tools/cli/json_output.h"
#include "tools/cli/ranks.h"
#include "tools/cli/settings.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {
namespace {

void AddStatistics(Json& object, const std::vector<Statistic>& statistics) {
  for (const Statistic& statistic : statistics) {
    object[statistic.name] = statistic.value;
    object[statistic.name + "_stderr"] = statistic.standard_error;
  }
}

Json AsJson(const Scores& scores) {
  Json tasks;
  int64_t examples = 0;
  for (const TaskScores& task : scores.tasks) {
    AddStatistics(tasks[task.name] = {{"examples", task.count}}, task.statistics);
    examples += task.count;
  }
  if (tasks.size() == 1 && scores.summary.empty()) return tasks.front();
  Json report = {{"examples", examples}, {"tasks", tasks}};
  AddStatistics(report, scores.summary);
  return report;
}

// Returns the unit and the size of the batches that routers adapt to.
std::pair<const char*, int64_t> BatchOf(const Evaluation& evaluation,
                                        const EvaluationConfig& config) {
  if (evaluation.plan.batches_by_tokens) return {"tokens", config.batch_tokens};
  return {"size", config.batch_size};
}

void PrintStatistics(const Evaluation& evaluation) {
  const Scores* adapted = evaluation.adapted ? &*evaluation.adapted : nullptr;
  const auto print = [](const std::string& task, const std::string& examples,
                        const std::vector<Statistic>& statistics,
                        const std::vector<Statistic>* beside) {
    if (statistics.empty()) fmt::print("{:<15} {:>8}  without labels\n", task, examples);
    for (size_t i = 0; i < statistics.size(); ++i) {
      const Statistic& f = statistics[i];
      const std::string error =
          std::isnan(f.standard_error) ? "" : fmt::format(" ± {:.4f}", f.standard_error);
      fmt::print(
          "{:<15} {:>8}  {:<13} {:>10.4f}{}\n", task, examples, f.name, f.value,
          beside == nullptr ? error : fmt::format("{:<17} {:>10.4f}", error, (*beside)[i].value));
    }
  };
  fmt::print("{:<15} {:>8}  {:<13} {:>10}   standard error{}\n", "task", "examples", "metric",
             "value", adapted != nullptr ? "    adapted" : "");
  const auto& [tasks, summary] = evaluation.frozen;
  for (size_t i = 0; i < tasks.size(); ++i) {
    print(tasks[i].name, std::to_string(tasks[i].count), tasks[i].statistics,
          adapted != nullptr ? &adapted->tasks[i].statistics : nullptr);
  }
  if (summary.empty()) return;
  print(fmt::format("{} tasks", tasks.size()), "", summary,
        adapted != nullptr ? &adapted->summary : nullptr);
}

// Prints a row for each corruption, and a column for each severity.
void PrintCorruptions(const Evaluation& evaluation) {
  const Scores &frozen = evaluation.frozen,
               *adapted = evaluation.adapted ? &*evaluation.adapted : nullptr;
  const auto percent = [&](const std::function<double(const Scores&)>& value) {
    return fmt::format("{:.1f}{}", 100 * value(frozen),
                       adapted != nullptr ? fmt::format(" -> {:5.1f}", 100 * value(*adapted)) : "");
  };
  std::vector<std::string> corruptions;
  std::set<int64_t> severities;
  std::map<std::pair<std::string, int64_t>, std::string> shown;
  for (size_t i = 0; const auto& [corruption, severity] : evaluation.plan.grid) {
    if (corruptions.empty() || corruptions.back() != corruption) corruptions.push_back(corruption);
    severities.insert(severity);
    shown[{corruption, severity}] =
        percent([&](const Scores& s) { return s.tasks[i].statistics[0].value; });
    ++i;
  }
  const int width = adapted != nullptr ? 17 : 8;
  fmt::print("Top-1 accuracy in % on {} images, by severity{}\n{:<20}", frozen.tasks[0].count,
             adapted != nullptr ? ": frozen -> adapted" : "", "corruption");
  for (const int64_t severity : severities) fmt::print("{:>{}}", severity, width);
  // The summary is of all severities, so among several it has a column of its own.
  const int64_t summary_column = severities.size() > 1 ? std::ssize(severities) + 1 : 1;
  if (summary_column > 1) fmt::print("{:>{}}", "all", width);
  for (const std::string& corruption : corruptions) {
    fmt::print("\n{:<20}", corruption);
    for (const int64_t severity : severities)
      fmt::print("{:>{}}", shown[{corruption, severity}], width);
  }
  for (size_t i = 0; i < frozen.summary.size(); ++i) {
    fmt::print("\n{:<20}{:>{}}", frozen.summary[i].name == "acc" ? "mean" : "mCE",
               percent([&](const Scores& s) { return s.summary[i].value; }),
               summary_column * width);
  }
  fmt::print("\n");
}

Json AsJson(const Evaluation& evaluation, const EvaluationConfig& config) {
  Json report = AsJson(evaluation.frozen);
  if (config.adapt) report["adapted"] = evaluation.adapted ? AsJson(*evaluation.adapted) : Json();
  if (evaluation.adapted) {
    const auto [unit, batch] = BatchOf(evaluation, config);
    report["adaptation"] = {{"order", "shuffled"},
                            {"seed", config.adaptation.seed},
                            {fmt::format("batch_{}", unit), batch},
                            {"rate", config.adaptation.rate},
                            {"carry", config.adapt_carry}};
  }
  if (evaluation.plan.seq_len > 0) report["seq_len"] = evaluation.plan.seq_len;
  report["precision"] = Name(evaluation.precision);
  if (!evaluation.causal) report["non_causal"] = true;
  return report;
}

void PrintTable(const Evaluation& evaluation, const EvaluationConfig& config) {
  evaluation.plan.grid.empty() ? PrintStatistics(evaluation) : PrintCorruptions(evaluation);
  if (!evaluation.adapted) return;
  const auto [unit, batch] = BatchOf(evaluation, config);
  fmt::print(
      "Adapted at rate {} with batch {} {}, in an order shuffled by seed {}; routers are {} each "
      "set.\n",
      config.adaptation.rate, unit, batch, config.adaptation.seed,
      config.adapt_carry ? "carried on after" : "restored for");
}

// Returns a line of JSON for each example.
std::string ExampleLines(const Evaluation& evaluation) {
  std::string lines;
  for (size_t t = 0; t < evaluation.frozen.tasks.size(); ++t) {
    const TaskScores& task = evaluation.frozen.tasks[t];
    for (size_t i = 0; i < task.examples.size(); ++i) {
      Json line = {{"task", task.name}, {"example", i}};
      line.update(task.examples[i]);
      if (evaluation.adapted) line["adapted"] = evaluation.adapted->tasks[t].examples[i];
      lines += line.dump() + "\n";
    }
  }
  return lines;
}

void CheckCanCreate(const Path& file) {
  if (std::filesystem::exists(file)) Reject("{} exists; choose another name", file.string());
  const Path folder = std::filesystem::absolute(file).parent_path();
  if (!std::filesystem::is_directory(folder)) Reject("there is no folder {}", folder.string());
}

}  // namespace

int RunEval(const EvalArguments& arguments) {
  auto config = ReadSettings<EvaluationConfig>(arguments.settings);
  config.tasks = arguments.tasks;
  config.data = arguments.data;
  config.tokenizer = arguments.tokenizer;
  config.text_columns = arguments.text_columns;
  config.severities = arguments.severities;
  config.keeps_examples = !arguments.examples.empty();
  const Launch launch = TakeRank(arguments.ranks);
  const int64_t to_start = RanksToStart(launch, arguments.ranks, config.device);
  const StoredModel stored = OpenModel(arguments);
  const Mesh mesh{launch.rank, std::max(launch.ranks, to_start), config.expert_ranks};
  const EvaluationKind kind = CheckEvaluation(config, stored, mesh);
  if (!arguments.predictions.empty() && (!kind.writes_predictions || config.tasks.size() > 1)) {
    Reject("--predictions is for one GLUE task or table; --examples suits any task");
  }
  for (const std::string& file : {arguments.examples, arguments.predictions}) {
    if (mesh.leads() && !file.empty()) CheckCanCreate(file);
  }
  if (to_start > 1) return RunLocalRanks(to_start, OwnArguments());

  Device device(config.device.NewBackend(launch.local_rank));
  ConfigNode settings = Fields::Write(config);
  Merge(settings, Nest("tasks", Encode(config.tasks)));
  Merge(settings, Nest("model", Fields::Write(stored.config())));
  // Other evaluations may have their rendezvous in the same folder.
  const uint64_t command = Hash(fmt::format("{}", fmt::join(OwnArguments(), "\n")));
  const Team team{mesh, Path(arguments.folder) / fmt::format(".starmoe-eval-{:x}", command),
                  settings, Seconds(ParallelConfig().timeout_seconds)};
  return team.Run(device, [&](const Team::Context&) {
    const Evaluation evaluation = Evaluate(config, stored, device);
    Json report = AsJson(evaluation, config);
    if (!arguments.overrides.empty()) report["overrides"] = arguments.overrides;
    if (!arguments.replay.empty()) report["replay"] = arguments.replay;
    arguments.json ? PrintJson(report) : PrintTable(evaluation, config);
    if (!mesh.leads()) return 0;
    if (!arguments.examples.empty())
      WriteFileAtomically(arguments.examples, ExampleLines(evaluation));
    if (!arguments.predictions.empty()) {
      const Scores& last = evaluation.adapted ? *evaluation.adapted : evaluation.frozen;
      WriteFileAtomically(arguments.predictions, last.tasks[0].predictions);
    }
    return 0;
  });
}

}  // namespace starmoe::cli
