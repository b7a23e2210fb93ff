#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/comm/team.h"
#include "recipes/recipe/layout.h"
#include "recipes/runner/evaluation.h"
#include "tools/cli/eval_output.h"
#include "tools/cli/ranks.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {
namespace {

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
  const StoredModel stored(arguments.model);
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
    arguments.json ? PrintJson(AsJson(evaluation, config)) : PrintTable(evaluation, config);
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
