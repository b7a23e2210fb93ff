#include "recipes/run/training_setup.h"

#include "recipes/run/starting_point.h"

namespace starmoe {
namespace {

std::unique_ptr<Model> NewAllocatedModel(const ModelConfig& config, Parameters& parameters) {
  std::unique_ptr<Model> model = NewModel(config, Scope(parameters));
  parameters.Allocate(Parameters::Use::kTraining);
  return model;
}

}  // namespace

TrainingSetup::TrainingSetup(const Recipe& recipe, const RunData& data, Device& device,
                             DType compute_type)
    : parameters(device, compute_type),
      model(NewAllocatedModel(recipe.model, parameters)),
      task(data.NewTask(*model, recipe.seed)),
      trainer(recipe.train, recipe.optimizer, parameters, *task) {}

void TrainingSetup::InitializeWeights(const Recipe& recipe) {
  recipe.source ? StartFrom(*recipe.source, *model, parameters, recipe.seed)
                : parameters.Initialize(recipe.seed);
}

}  // namespace starmoe
