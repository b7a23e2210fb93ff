#pragma once

#include <memory>

#include "engine/train/trainer.h"
#include "recipes/run/run_data.h"

namespace starmoe {

// A recipe's model and trainer on one device, for steps that write no run.
class TrainingSetup {
 public:
  TrainingSetup(const Recipe& recipe, const RunData& data, Device& device, DType compute_type);

  // Draws the weights from the recipe's seed, or takes them from its model.init_from.
  void InitializeWeights(const Recipe& recipe);

  Parameters parameters;
  const std::unique_ptr<Model> model;
  const std::unique_ptr<ModelTask> task;
  Trainer trainer;
};

}  // namespace starmoe
