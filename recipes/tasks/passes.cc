#include "recipes/tasks/passes.h"

#include "engine/ops/collectives.h"

namespace starmoe {

void RunIdlePass(const Model& model, double adaptation_rate) {
  RouteDriver driver = RouteDriver::ForAdaptation(adaptation_rate, /*contributes=*/false);
  model.Forward(ModelInput::Smallest(model.config()), {driver});
}

double RunPasses(const Model& model, int64_t batches, const PassOptions& options,
                 const std::function<bool(int64_t batch, RouteDriver& driver)>& run) {
  Device& device = model.device();
  double pairs = 0, routed_tokens = 0;
  for (int64_t first = 0; first < batches; first += device.mesh().ranks) {
    device.communicator().NoteProgress();
    if (options.progress)
      options.progress(static_cast<double>(first) / static_cast<double>(batches));
    const int64_t own = first + device.mesh().rank;
    RouteDriver driver = RouteDriver::ForAdaptation(options.adaptation.rate, /*contributes=*/true);
    if (own >= batches || !run(own, driver)) RunIdlePass(model, options.adaptation.rate);
    pairs += driver.SelectedPairs();
    routed_tokens += driver.RoutedTokens();
  }
  const std::vector<double> sums = SumOverRanks(device, {pairs, routed_tokens});
  return sums[0] / std::max(sums[1], 1.0);
}

}  // namespace starmoe
