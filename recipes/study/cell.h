#pragma once

#include "recipes/study/study.h"

namespace starmoe {

// Rejects a cell whose folder was trained with other settings. A lone run may change its optimizer
// on the way, but a study would report the old result under the new description.
void CheckUnchanged(const Study& study, size_t cell);

// Rejects an arm that the device has no room for, before others have trained for days.
void CheckFits(const Arm& arm);

struct CellOutcome {
  int signal = 0;  // On which it saved and stopped.
  bool diverged = false;
};

// Trains the cell or continues it.
CellOutcome RunCell(const Study& study, size_t cell);

}  // namespace starmoe
