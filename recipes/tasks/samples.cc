#include "recipes/tasks/samples.h"

#include "data/core/sample_order.h"

namespace starmoe {

Sources DrawSources(const Model& model, const Samples& samples, SourceBudget budget) {
  const SampleOrder order(samples.count, samples.order != Samples::StoredOrder::kChosen,
                          /*seed=*/0);
  Sources sources{.have_targets = samples.have_targets};
  for (int64_t i = 0, tokens = 0; i < samples.count && !budget.IsMet(i, tokens); ++i) {
    tokens += sources.lengths.emplace_back(std::ssize(samples.tokens(order.At(i)).inputs));
  }
  sources.run = [&model, order, run = samples.run](auto batch, const Pass& pass, auto scored) {
    std::vector<int64_t> drawn;
    for (const int64_t source : batch) drawn.push_back(order.At(source));
    return run(model, drawn, pass, scored);
  };
  return sources;
}

Sources SourcesInOrder(const Model& model, Samples samples, int64_t most) {
  samples.order = Samples::StoredOrder::kChosen;
  return DrawSources(model, samples, {.sources = most > 0 ? most : samples.count, .tokens = 0});
}

void ReadRoutes(const Model& model, const Samples& samples, int64_t tokens,
                const RouteReader& read) {
  const SampleOrder order(samples.count, samples.order == Samples::StoredOrder::kByClass,
                          /*seed=*/0);
  for (int64_t i = 0, seen = 0; i < samples.count && seen < tokens; ++i) {
    model.device().communicator().NoteProgress();
    const TokenBatch sample = samples.tokens(order.At(i));
    seen += std::ssize(sample.inputs);
    RouteDriver driver = RouteDriver::ForWatching(std::bind_front(read, std::cref(sample)));
    samples.run(model, std::array{order.At(i)}, {driver}, Sources::Scored::kNo);
  }
}

}  // namespace starmoe
