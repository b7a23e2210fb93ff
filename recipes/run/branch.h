#pragma once

// A branch is a new run that goes on from another run's checkpoint.

#include <optional>
#include <string>

#include "recipes/recipe/recipe.h"

namespace starmoe {

// Opens what train.branch_from names: a checkpoint, or a run's newest. Empty if `location` is.
std::optional<Checkpoint> OpenBranchPoint(const std::string& location);

// Opens the same for its recipe and counters, without reading its tensors.
std::optional<Checkpoint> PeekAtBranchPoint(const std::string& location);

// Rejects a recipe that is not the same model under the same type of optimizer, or has no step left
// to take.
void CheckCanBranch(const Checkpoint& point, const Recipe& recipe);

// Warns if the recipe's schedule does not pass through the rate that the checkpoint was saved at.
void AnnounceRateJump(const Checkpoint& checkpoint, const Recipe& recipe);

}  // namespace starmoe
