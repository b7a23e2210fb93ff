#pragma once

#include <functional>
#include <span>

#include "recipes/tasks/model_task.h"

namespace starmoe {

// Sees one layer's selection for one sequence, as a mask[T,E] on the host.
using RouteVisitor =
    std::function<void(int64_t layer, const TokenBatch& sequence, std::span<const float> mask)>;

// Runs sequences until `tokens` have been seen. They are held-out ones, if the task has any.
inline void VisitHeldOutRoutes(const ModelTask& task, int64_t tokens, const RouteVisitor& visit) {
  ReadRoutes(task.model(), task.HeldOutSamples(), tokens,
             [&](const TokenBatch& sample, const Tensor&, const Routing& routing) {
               visit(routing.tokens.layer, sample, routing.selection.mask.ToFloats());
             });
}

}  // namespace starmoe
