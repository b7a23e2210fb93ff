#include "recipes/run/evaluation.h"

#include <absl/strings/match.h>

#include <array>
#include <chrono>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"
#include "recipes/eval/zero_shot.h"
#include "recipes/run/evaluation_plan.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

struct Kind {
  std::string name;
  Family family;
  EvaluationPlan (*plan)(const EvaluationConfig&, const ModelSource&);
  bool takes_several_inputs = false;
};

Kind KindOf(const std::string& task) {
  const std::vector<Kind> named = {{"perplexity", Family::kLlama, PlanPerplexity, true},
                                   {"table", Family::kBert, PlanTable, true},
                                   {"imagenet", Family::kVit, PlanImages},
                                   {"imagenet_c", Family::kVit, PlanCorruptions}};
  std::vector<std::string> others;
  for (const Kind& kind : named) {
    if (absl::EqualsIgnoreCase(task, kind.name)) return kind;
    others.push_back(kind.name);
  }
  if (FindGlueTask(task) != nullptr) return {"GLUE", Family::kBert, PlanGlue};
  for (const GlueTask& glue : GlueTasks()) others.push_back(glue.name);
  ZeroShotTasksNamed({task}, others);  // Rejects any other name.
  return {"zero-shot", Family::kLlama, PlanZeroShot};
}

std::function<void(double)> ReportingAs(const std::string& task) {
  const std::chrono::seconds period(MessagesReachTerminal() ? 1 : 30);
  return [=, start = Clock::now(), last = Clock::now()](double share) mutable {
    if (Clock::now() - last < period || share == 0) return;
    last = Clock::now();
    const double spent = std::chrono::duration<double>(last - start).count();
    WriteStatus(fmt::format("{}: {:.0f}%, {} left", task, 100 * share,
                            HumanDuration(spent * (1 - share) / share)));
  };
}

Scores RunPlan(const EvaluationPlan& plan, const LoadedModel& model, const Adaptation& adaptation,
               const std::function<void()>& after_each) {
  Scores scores;
  for (const auto& [name, run, examples] : plan.jobs) {
    scores.tasks.push_back(
        run({model, adaptation, ReportingAs(name + (adaptation.rate > 0 ? ", adapted" : ""))}));
    scores.tasks.back().name = name;
    after_each();
  }
  if (plan.summarize) scores.summary = plan.summarize(scores.tasks);
  return scores;
}

}  // namespace

void EvaluationConfig::Describe(Fields& f) {
  device.Describe(f);
  f.Add("limit", limit, "So many examples of each task; 0 for all.").AtLeast(0);
  f.Add("seq_len", seq_len, "The context; 0 for the model's.").Between(0, kMostBatchTokens);
  f.Add("expert_ranks", expert_ranks, "Ranks that share one set of experts.").AtLeast(1);
  f.Add("text_field", text.field, "The field or column with the text, for perplexity.");
  f.Add("encoding", text.encoding, "The encoding of text files and tables.");
  f.Add("batch_tokens", batch_tokens, "In one forward pass.").Between(1, kMostBatchTokens);
  f.Add("batch_size", batch_size, "Examples at a time, over all ranks.").Between(1, 1 << 12);
  f.Choice("split", split, {"train", "dev", "test"}, "Of a GLUE task.");
  f.Add("label_column", label_column, "Of a table.");
  f.Add("classes", classes, "A file that names the head's outputs.").AsPath();
  f.Add("skip_broken", skip_broken, "Leave out images that are broken.");
  f.Add("adapt", adapt, "Score again while routers adapt.");
  f.Add("adapt_rate", adaptation.rate, "Their step size.").Above(0);
  f.Add("adapt_seed", adaptation.seed, "Of the order of the examples.");
  f.Add("adapt_carry", adapt_carry, "Carry the routers' state from each set on to the next.");
  for (const char* key : {"adapt_rate", "adapt_seed", "adapt_carry"}) {
    f.Require(adapt || !f.Gives(key), key, "has no effect without --adapt");
  }
}

void CheckEvaluation(const EvaluationConfig& config, const ModelSource& source, const Mesh& mesh) {
  const Kind kind = KindOf(config.tasks.at(0));
  for (const std::string& task : std::span(config.tasks).subspan(1)) {
    const Kind other = KindOf(task);
    if (other.plan == kind.plan && (kind.plan == PlanGlue || kind.plan == PlanZeroShot)) continue;
    Reject("{} has data of its own, so it cannot be scored along with other tasks",
           kind.plan == PlanZeroShot ? other.name : kind.name);
  }
  if (!kind.takes_several_inputs && config.data.size() > 1) {
    Reject("{} tasks take one file or folder as --data", kind.name);
  }
  const ModelConfig& model = source.config();
  if (model.family != kind.family) {
    constexpr std::array kModels = {"a language model", "a BERT", "a ViT"};
    Reject("{} needs {}, but {} is {}", config.tasks[0], kModels[static_cast<size_t>(kind.family)],
           source.name(), kModels[static_cast<size_t>(model.family)]);
  }
  if (model.IsEncoder() && model.labels.empty()) {
    Reject("{} has no head to classify with; fine-tune it first, as model.init_from",
           source.name());
  }
  if (model.family == Family::kBert && config.seq_len != 0 &&
      (config.seq_len < 4 || config.seq_len > model.context)) {
    Reject("--seq-len must be from 4 to {} for {}", model.context, source.name());
  }
  source.CheckLength(config.seq_len);
  const int64_t experts = model.moe.experts;
  if (mesh.ranks % mesh.expert_ranks == 0 && experts % mesh.expert_ranks == 0) return;
  Reject("--expert-ranks ({}) must divide the number of ranks ({}) and of experts ({})",
         mesh.expert_ranks, mesh.ranks, experts);
}

EvaluationPlan PlanTasks(const EvaluationConfig& config, const ModelSource& source) {
  return KindOf(config.tasks.at(0)).plan(config, source);
}

Evaluation Evaluate(const EvaluationConfig& config, const ModelSource& source, Device& device) {
  const MoeConfig& moe = source.config().moe;
  if (!moe.IsCausal()) Warn("this router evaluates non-causally, which flatters every score");
  device.communicator().SuspendTimeout(true);  // Downloading and tokenizing may take hours.
  const EvaluationPlan plan = PlanTasks(config, source);
  const LoadedModel model(source, device, config.device);
  Inform("device: {}; {}", device.backend().Description(), Name(model.compute_type()));
  WaitForRanks(device);
  device.communicator().SuspendTimeout(false);

  const RouterSnapshot trained((*model).routers());
  if (config.adapt && trained.empty()) {
    Warn("there is nothing to adapt in {}, so these scores are without adaptation",
         moe.layers.empty() ? "a dense model" : fmt::format("this {} router", moe.router.type()));
  }
  Evaluation result{
      RunPlan(plan, model, {}, [] {}), std::nullopt,         plan.corrupted, plan.seq_len,
      source.config().family,          model.compute_type(), moe.IsCausal()};
  if (!config.adapt || trained.empty()) return result;
  result.adapted = RunPlan(plan, model, config.adaptation, [&] {
    if (!config.adapt_carry) trained.Restore();
  });
  return result;
}

}  // namespace starmoe
