#pragma once

#include <span>

#include "recipes/tasks/task_config.h"

namespace starmoe {

// A checkpoint has this counter if its run trains on held-out files.
inline constexpr const char* kHeldOutCounter = "trains_on_held_out";

// Whether files that both data.train and data.valid name stay in training; it then warns. They stay
// if the two lists are the same, which asks to score the training data, and in a run that began so.
bool TrainsOnHeldOutFiles(const TaskConfig& data, const Path& out);

// Tells the user that files, of which `example` is one or is the folder, are left out of training;
// or rejects if none remain.
void AnnounceHeldOut(const Path& example, size_t left_out, size_t remaining);

}  // namespace starmoe
