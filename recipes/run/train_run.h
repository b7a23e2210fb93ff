#pragma once

#include <cstdio>
#include <functional>

#include "engine/comm/launch.h"
#include "engine/train/callback.h"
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

// The same on one rank, in steps that the caller asks for.
class SteppedRun {
 public:
  SteppedRun(Recipe recipe, std::FILE* results);
  ~SteppedRun();

  // Trains up to `last_step`, but returns sooner once it has logged a step. Gives the signal on
  // which it saved and stopped, or 0. After an error, the run must be opened anew.
  int Advance(int64_t last_step);
  void Save();

  Progress progress() const;
  Path folder() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace starmoe
