#include "recipes/callbacks/held_out_routes.h"

#include <algorithm>

namespace starmoe {

void VisitHeldOutRoutes(const ModelTask& task, int64_t tokens, const RouteVisitor& visit) {
  for (int64_t i = 0, seen = 0; seen < tokens; ++i) {
    task.model().device().communicator().NoteProgress();
    RouteDriver driver = RouteDriver::ForEvaluation();
    const std::optional<TokenBatch> sequence = task.RunSample(i, driver);
    if (!sequence) return;
    seen += std::ssize(sequence->inputs);
    for (const auto& [layer, choice] : driver.choices()) {
      visit(layer, *sequence, choice.selection.mask.ToFloats());
    }
  }
}

}  // namespace starmoe
