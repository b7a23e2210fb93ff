#include <fmt/format.h>

#include <cmath>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/comm/team.h"
#include "recipes/run/evaluation.h"
#include "recipes/run/layout.h"
#include "tools/cli/json_output.h"
#include "tools/cli/ranks.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {
namespace {

void AddFigure(Json& object, const Figure& figure) {
  object[figure.name] = figure.value;
  object[figure.name + "_stderr"] = figure.standard_error;
}

Json AsJson(const Evaluation& evaluation) {
  Json tasks;
  int64_t examples = 0;
  for (const TaskScores& task : evaluation.tasks) {
    Json& object = tasks[task.name] = {{"examples", task.examples.size()}};
    for (const Figure& figure : task.figures) AddFigure(object, figure);
    examples += std::ssize(task.examples);
  }
  Json report = evaluation.mean ? Json{{"examples", examples}, {"tasks", tasks}} : tasks.front();
  if (evaluation.mean) AddFigure(report, *evaluation.mean);
  report["seq_len"] = evaluation.seq_len;
  report["precision"] = Name(evaluation.compute_type);
  if (!evaluation.causal) report["non_causal"] = true;
  return report;
}

void PrintTable(const Evaluation& evaluation) {
  const auto print = [](const std::string& task, const std::string& examples, const Figure& f) {
    fmt::print("{:<15} {:>8}  {:<10} {:>10.4f}{}\n", task, examples, f.name, f.value,
               std::isnan(f.standard_error) ? "" : fmt::format(" ± {:.4f}", f.standard_error));
  };
  fmt::print("{:<15} {:>8}  {:<10} {:>10}   standard error\n", "task", "examples", "metric",
             "value");
  for (const TaskScores& task : evaluation.tasks) {
    for (const Figure& figure : task.figures) {
      print(task.name, std::to_string(task.examples.size()), figure);
    }
  }
  if (evaluation.mean)
    print(fmt::format("{} tasks", evaluation.tasks.size()), "", *evaluation.mean);
}

void WriteExamples(const Evaluation& evaluation, const Path& file) {
  std::string lines;
  for (const TaskScores& task : evaluation.tasks) {
    for (size_t i = 0; i < task.examples.size(); ++i) {
      Json line = {{"task", task.name}, {"example", i}};
      line.update(task.examples[i]);
      lines += line.dump() + "\n";
    }
  }
  WriteFileAtomically(file, lines);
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
  const Launch launch = TakeRank(arguments.ranks);
  const int64_t to_start = RanksToStart(launch, arguments.ranks, config.device);
  const ModelSource source(arguments.model);
  const Mesh mesh{launch.rank, std::max(launch.ranks, to_start), config.expert_ranks};
  CheckEvaluation(config, source, mesh);
  if (mesh.leads() && !arguments.examples.empty()) CheckCanCreate(arguments.examples);
  if (to_start > 1) return RunLocalRanks(to_start, OwnArguments());

  Device device(config.device.NewBackend(launch.local_rank));
  ConfigNode settings = Fields::Write(config);
  Merge(settings, Nest("tasks", Encode(config.tasks)));
  Merge(settings, Nest("model", Fields::Write(source.config())));
  // Other evaluations may be meeting in the same folder.
  const uint64_t command = Hash(fmt::format("{}", fmt::join(OwnArguments(), "\n")));
  const Team team{mesh, Path(arguments.folder) / fmt::format(".starmoe-eval-{:x}", command),
                  settings, Seconds(ParallelConfig().timeout_seconds)};
  return team.Run(device, [&](const Path&) {
    const Evaluation evaluation = Evaluate(config, source, device);
    arguments.json ? PrintJson(AsJson(evaluation)) : PrintTable(evaluation);
    if (mesh.leads() && !arguments.examples.empty()) WriteExamples(evaluation, arguments.examples);
    return 0;
  });
}

}  // namespace starmoe::cli
