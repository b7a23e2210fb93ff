#pragma once

#include <map>
#include <string>
#include <utility>

#include "recipes/model/run_inputs.h"
#include "recipes/study/study.h"

namespace starmoe {

// Rejects a cell whose folder was trained with other settings. A lone run may change its optimizer
// on the way, but a study would report the old result under the new description.
void CheckUnchanged(const Study& study, size_t cell);

// Rejects an arm that the device has no room for, before others have trained for days. Returns how
// many such cells can run side by side: one on each GPU, or on each core while memory lasts.
int64_t CheckFits(const Arm& arm);

// Holds a study's cells to the same inputs: where their recipes name the same thing, they must have
// found the same content.
class SharedInputs {
 public:
  // Takes in the cells that have been started, and rejects them if they disagree.
  explicit SharedInputs(const Study& study);

  void Add(const Recipe& cell, const RunInputs& inputs);

 private:
  struct FirstUse {
    std::string folder;
    RunInput input;
  };

  // The map's key is the input's key, and the settings that decide what it holds.
  std::map<std::pair<std::string, std::string>, FirstUse> first_uses_;
};

struct CellOutcome {
  int signal = 0;  // The signal that made the run save and stop, or 0.
  bool diverged = false;
};

// Trains the cell or continues it.
CellOutcome RunCell(const Study& study, size_t cell, SharedInputs& shared, int64_t device_index);

}  // namespace starmoe
