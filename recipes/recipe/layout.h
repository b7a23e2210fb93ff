#pragma once

#include "engine/backend/mesh.h"
#include "engine/config/fields.h"

namespace starmoe {

struct Recipe;

struct ParallelConfig {
  int64_t expert_ranks = 1;
  double timeout_seconds = 600;

  void Describe(Fields& f);
};

// Lays a recipe out over so many ranks, lowering its micro-batch to a rank's share of the batch if
// need be. Rejects a layout that does not divide, with the ones that would.
Mesh LayOut(Recipe& recipe, int64_t ranks, int64_t rank = 0);

}  // namespace starmoe
