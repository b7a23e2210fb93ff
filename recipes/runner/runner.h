#pragma once

#include "engine/train/trainer.h"
#include "recipes/model/layer_pager.h"
#include "recipes/recipe/recipe.h"
#include "recipes/runner/memory_budget.h"

namespace starmoe {

struct Scores {
  std::vector<TaskScores> tasks;
  std::vector<Statistic> summary;  // Statistics over all the tasks, if there are several.
};

// A model on a device: the one way in which the commands, the benchmark and the self-test load,
// train, evaluate and watch one. With several ranks, each makes every call.
class Runner {
 public:
  // Loads a trained model, with no gradients, master weights or optimizer state. `precision: auto`
  // picks bf16 if the hardware favours it, the weights are bf16, or fp32 would not fit. With a
  // budget, a model that does not fit is loaded a layer at a time, and `stored` must outlive this.
  Runner(const StoredModel& stored, Device& device, const DeviceConfig& config,
         const std::optional<MemoryBudget>& budget = std::nullopt);

  // Builds a recipe's model for training on `data`, in the recipe's precision unless another is
  // given. It has no weights until InitializeWeights, or trainer().Resume.
  Runner(const Recipe& recipe, const TaskData& data, Device& device,
         std::optional<Precision> precision = std::nullopt);

  // Draws the weights from the recipe's seed, or takes them from its model.init_from.
  void InitializeWeights();

  // Takes one optimizer step. If `metrics` is given, it gets the step's routing metrics.
  Trainer::StepStats Step(Metrics* metrics = nullptr);

  // Scores the task's held-out data.
  Metrics Validate() const;

  // Scores each job of a plan. Routers that adapt are put back after each job unless they are to
  // `carry` their state on, and in any case at the end.
  Scores Evaluate(const EvaluationPlan& plan, const Adaptation& adaptation = {},
                  bool carry = false) const;

  // Runs samples until `tokens` have been seen, and calls `read` for each sample and layer.
  void ReadRoutes(const Samples& samples, int64_t tokens, const RouteReader& read) const {
    starmoe::ReadRoutes(*model_, samples, tokens, read);
  }

  // The action may throw, to interrupt a long call. It takes the place of any replay.
  void BeforeEachPass(Model::Replay action) { model_->set_replay(std::move(action)); }

  const Model& model() const { return *model_; }
  Parameters& parameters() { return parameters_; }
  Precision precision() const { return parameters_.precision(); }

  // These two, and the methods for training, need a runner that was built from a recipe.
  ModelTask& task() const { return *training().task; }
  Trainer& trainer() const { return training().trainer; }

 private:
  struct Training {
    Recipe recipe;
    std::unique_ptr<ModelTask> task;
    Trainer trainer;
  };

  Training& training() const;

  Parameters parameters_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<LayerPager> pager_;
  std::unique_ptr<Training> training_;
};

}  // namespace starmoe
