#include "recipes/runner/evaluation.h"

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

EvaluationKind KindNamed(const std::string& name, const StoredModel& stored) {
  const TaskChoice own = TaskChoice::Of(stored);
  if (const std::optional<EvaluationKind> kind = own->FindEvaluation(name)) return *kind;
  std::vector<std::string> able, names;
  for (const auto& type : TaskTypes()) {
    const TaskChoice other(type.name);
    if (other->FindEvaluation(name)) able.push_back(other->ModelNoun());
    for (const EvaluationKind& kind : other->Evaluations()) {
      std::ranges::copy_if(kind.tasks, std::back_inserter(names), [&](const std::string& task) {
        return std::ranges::count(names, task) == 0;
      });
    }
  }
  if (able.empty()) Reject("there is no task '{}'; {}", name, Suggest(name, names));
  Reject("{} needs {}, but {} is {}", name, fmt::join(able, " or "), stored.name(),
         own->ModelNoun());
}

}  // namespace

EvaluationKind CheckEvaluation(const EvaluationConfig& config, const StoredModel& stored,
                               const Mesh& mesh) {
  EvaluationKind kind = KindNamed(config.tasks.at(0), stored);
  for (const std::string& task : std::span(config.tasks).subspan(1)) {
    const EvaluationKind other = KindNamed(task, stored);
    if (other.name == kind.name && kind.tasks.size() > 1) continue;
    Reject("{} has data of its own, so it cannot be scored along with other tasks",
           kind.tasks.size() > 1 ? other.name : kind.name);
  }
  if (!kind.takes_several_inputs && config.data.size() > 1) {
    Reject("{} tasks take one file or folder as --data", kind.name);
  }
  const MoeConfig& moe = stored.config().moe;
  if (mesh.ranks % mesh.expert_ranks == 0 && moe.CommonDivisor() % mesh.expert_ranks == 0)
    return kind;
  Reject("--expert-ranks ({}) must divide the number of ranks ({}) and of experts ({})",
         mesh.expert_ranks, mesh.ranks, ToString(*Fields::Write(moe).Find("experts")));
}

Evaluation Evaluate(const EvaluationConfig& config, const StoredModel& stored, Device& device) {
  const MoeConfig& moe = stored.config().moe;
  device.communicator().SuspendTimeout(true);  // Downloading and tokenizing may take hours.
  const EvaluationPlan plan = CheckEvaluation(config, stored, device.mesh()).plan(config, stored);
  device.allocator().ExpectVaryingSizes();
  const Runner runner(stored, device, config.device, MemoryBudget::Of(config, plan.longest_pass));
  Inform("device: {}; {}", device.backend().Description(), Name(runner.precision()));
  const bool causal = runner.model().IsCausal();
  if (!causal) Warn("this router evaluates non-causally, which flatters every score");
  WaitForRanks(device);
  device.communicator().SuspendTimeout(false);

  const bool adapts = config.adapt && !AdaptedState(runner.model().routers()).empty();
  if (config.adapt && !adapts) {
    Warn("there is nothing to adapt in {}, so these scores are without adaptation",
         moe.layers.empty() ? "a dense model" : fmt::format("this {} router", moe.router.type()));
  }
  Evaluation result{plan, runner.Evaluate(plan), std::nullopt, runner.precision(), causal};
  if (adapts) result.adapted = runner.Evaluate(plan, config.adaptation, config.adapt_carry);
  return result;
}

}  // namespace starmoe
