#pragma once

#include <functional>
#include <span>

#include "recipes/tasks/model_task.h"

namespace starmoe {

// One layer's selection for one sequence: mask[T,E], on the host.
using RouteVisitor =
    std::function<void(int64_t layer, const TokenBatch& sequence, std::span<const float> mask)>;

// Routes about so many tokens, one sequence at a time: held-out ones, if the task has any.
void VisitHeldOutRoutes(const ModelTask& task, int64_t tokens, const RouteVisitor& visit);

}  // namespace starmoe
