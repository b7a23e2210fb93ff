#include "recipes/runner/runner.h"

#include <algorithm>
#include <chrono>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"
#include "recipes/model/starting_point.h"
#include "recipes/probe/replay.h"

namespace starmoe {
namespace {

// A budget has no say in this, so that it changes no result.
Precision ChoosePrecision(const StoredModel& stored, Device& device, const DeviceConfig& config,
                          bool must_fit) {
  // All ranks must choose alike.
  const auto own = static_cast<double>(device.backend().AvailableBytes());
  const auto available = static_cast<int64_t>(std::ranges::min(GatherFromRanks(device, own)));
  const auto bytes = [&](Precision type) {
    return WeightBytes(stored.config(), type, device.mesh());
  };
  const auto wanted = static_cast<double>(config.PrecisionOn(device.backend()));
  const auto [least, most] = std::ranges::minmax(GatherFromRanks(device, wanted));
  Precision type = least == most ? config.PrecisionOn(device.backend()) : Precision::kFp32;
  if (!config.ChoosesPrecision() && (bytes(type) > available / 4 * 3 || stored.IsBf16())) {
    type = Precision::kBf16;
  }
  if (!must_fit || bytes(type) <= available) return type;
  Fail(ErrorCode::kResourceExhausted,
       "the weights of {} take {} in {}, but {} is available ({}). {}", stored.name(),
       HumanBytes(bytes(type)), Name(type), HumanBytes(available), device.backend().Description(),
       type != Precision::kBf16 ? "--precision bf16 halves that"
                                : "eval, probe, routes and prune can load it a layer at a time");
}

std::function<void(double)> ReportingAs(const std::string& task) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::seconds period(MessagesReachTerminal() ? 1 : 30);
  return [=, start = Clock::now(), last = Clock::now()](double share) mutable {
    if (Clock::now() - last < period || share == 0) return;
    last = Clock::now();
    const double spent = std::chrono::duration<double>(last - start).count();
    WriteStatus(fmt::format("{}: {:.0f}%, {} left", task, 100 * share,
                            HumanDuration(spent * (1 - share) / share)));
  };
}

}  // namespace

Runner::Runner(const StoredModel& stored, Device& device, const DeviceConfig& config,
               const std::optional<MemoryBudget>& budget)
    : parameters_(device, ChoosePrecision(stored, device, config, /*must_fit=*/!budget)),
      model_(NewModel(stored.config(), Scope(parameters_))) {
  device.set_fusions(config.fuse);
  if (!stored.replay().empty())
    model_->set_replay(ReplayOf(stored.replay(), stored.config(), device));
  const Residence residence = budget ? ChooseResidence(stored, precision(), *budget, device)
                                     : Residence{false, MemoryPlan().spare_bytes};
  MemoryPlan plan{.spare_bytes = residence.spare_bytes};
  if (residence.by_layer) {
    Inform("the weights take {}, so layers are loaded one at a time",
           HumanBytes(WeightBytes(stored.config(), precision(), device.mesh())));
    pager_ =
        std::make_unique<LayerPager>(parameters_, std::bind_front(&StoredModel::Load, &stored));
    plan.fetch = std::bind_front(&LayerPager::Fetch, pager_.get());
  } else {
    parameters_.Allocate(Parameters::Use::kInference);
    stored.Load(parameters_.Stored());
    parameters_.GatherValues();
  }
  model_->set_memory(std::move(plan));
}

Runner::Runner(const Recipe& recipe, const TaskData& data, Device& device,
               std::optional<Precision> precision)
    : parameters_(device, precision.value_or(recipe.device.PrecisionOn(device.backend())),
                  std::bind_front(&TrainConfig::Freezes, recipe.train)) {
  device.set_fusions(recipe.device.fuse);
  const Recipe settled = recipe.SettledBy(data);
  model_ = NewModel(settled.model, Scope(parameters_));
  std::unique_ptr<ModelTask> task = data.new_task(*model_);
  Trainer trainer(settled.train, settled.optimizer, parameters_, *task);
  training_ = std::make_unique<Training>(Training{settled, std::move(task), std::move(trainer)});
}

Runner::Training& Runner::training() const {
  STARMOE_CHECK(training_ != nullptr, "this model was loaded without a recipe, so it cannot train");
  return *training_;
}

void Runner::InitializeWeights() {
  const Recipe& recipe = training().recipe;
  recipe.parent ? StartFrom(*recipe.parent, *model_, parameters_, recipe.seed)
                : parameters_.Initialize(recipe.seed);
  parameters_.Perturb(recipe.seed, recipe.perturbation);
}

Trainer::StepStats Runner::Step(Metrics* metrics) {
  const Trainer::StepStats report = trainer().Step(/*diagnose=*/metrics != nullptr);
  if (metrics != nullptr) task().Diagnose(*metrics);
  return report;
}

Metrics Runner::Validate() const {
  Metrics metrics;
  task().Evaluate(training().recipe.train.micro_batch_size, metrics);
  return metrics;
}

Scores Runner::Evaluate(const EvaluationPlan& plan, const Adaptation& adaptation,
                        bool carry) const {
  const Snapshot trained(AdaptedState(model_->routers()));
  Scores scores;
  for (const EvaluationPlan::Job& job : plan.jobs) {
    const std::string shown = job.name + (adaptation.rate > 0 ? ", adapted" : "");
    scores.tasks.emplace_back(job.run(*model_, {adaptation, ReportingAs(shown)})).name = job.name;
    if (!carry || &job == &plan.jobs.back()) trained.Restore();
  }
  if (plan.summarize) scores.summary = plan.summarize(scores.tasks);
  return scores;
}

}  // namespace starmoe
