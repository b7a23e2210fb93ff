#include "recipes/callbacks/held_out_routes.h"

#include <algorithm>

namespace starmoe {

void VisitHeldOutRoutes(const PretrainTask& task, int64_t tokens, const RouteVisitor& visit) {
  const PretrainData& data = task.data();
  const TokenSource& source = data.valid.samples > 0 ? data.valid : data.train;
  for (int64_t i = 0; i < std::min(source.samples, CeilDiv(tokens, data.seq_len)); ++i) {
    task.model().device().communicator().NoteProgress();
    const TokenBatch sequence = source.get(i, 1);
    RouteDriver driver = RouteDriver::ForEvaluation();
    task.model().Forward({task.model().device(), sequence.inputs, data.seq_len}, {driver});
    for (const auto& [layer, choice] : driver.choices()) {
      visit(layer, sequence, choice.selection.mask.ToFloats());
    }
  }
}

}  // namespace starmoe
