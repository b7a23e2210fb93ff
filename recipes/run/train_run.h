#pragma once

#include <cstdio>
#include <functional>

#include "engine/comm/launch.h"
#include "recipes/model/run_inputs.h"
#include "recipes/recipe/recipe.h"

namespace starmoe {

struct TrainOutcome {
  int signal;   // The signal on which it saved and stopped; 0 once the run is finished.
  Path folder;  // The recipe's `out`, unless the folder was moved meanwhile.
};

// May reject a run's inputs before anything is written. Only rank 0 calls it.
using InputCheck = std::function<void(const RunInputs&)>;

// Starts the recipe's run, or continues it from its newest checkpoint. Callbacks print to
// `results`.
TrainOutcome Train(Recipe recipe, const Launch& launch, std::FILE* results,
                   const InputCheck& check_inputs = {});

}  // namespace starmoe
