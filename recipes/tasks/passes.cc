#include "recipes/tasks/passes.h"

#include "engine/ops/collectives.h"

namespace starmoe {

void RunIdlePass(const Model& model, Stage stage, double adaptation_rate) {
  RouteDriver driver = RouteDriver::ForAdaptation(adaptation_rate, /*contributes=*/false);
  model.Forward(ModelInput::Smallest(model.config()), {.driver = driver, .stage = &stage});
}

// The other half of the spare memory is for what the passes find.
int64_t PassesInWave(const Model& model, int64_t bytes) {
  return model.memory().fetch ? std::max<int64_t>(1, model.memory().spare_bytes / 2 / bytes) : 1;
}

// The allocator may lend a block that is twice too large.
int64_t BytesBetweenLayers(const Model& model, int64_t tokens) {
  const ModelConfig& c = model.config();
  const int64_t replayed = model.replays() ? 8 * c.moe.experts * std::ssize(c.moe.layers) : 0;
  return 2 * tokens * (4 * c.width + replayed);
}

int64_t NextStop(const Model& model, int64_t first, int64_t stop) {
  return model.memory().fetch ? first + 1 : stop;
}

double RunPasses(const Model& model, int64_t batches, int64_t tokens, const PassOptions& options,
                 const std::function<bool(int64_t batch, const Pass& pass)>& run) {
  Device& device = model.device();
  const auto [rank, ranks] = std::pair(device.mesh().rank, device.mesh().ranks);
  const int64_t rounds = CeilDiv(batches, ranks), layers = model.config().layers;
  const int64_t wave = PassesInWave(model, BytesBetweenLayers(model, tokens));
  const double rate = options.adaptation.rate;
  double pairs = 0, routed_tokens = 0, done = 0;
  for (int64_t start = 0; start < rounds; start += wave) {
    std::vector under_way(
        std::min(wave, rounds - start),
        std::pair(RouteDriver::ForAdaptation(rate, /*contributes=*/true), Stage()));
    for (int64_t first = 0, stop = 0; first < layers; first = stop) {
      stop = NextStop(model, first, layers);
      for (int64_t round = start; auto& [driver, stage] : under_way) {
        device.communicator().NoteProgress();
        if (options.progress) options.progress(done / static_cast<double>(rounds * layers));
        const int64_t own = round++ * ranks + rank;
        stage.stop = stop;
        if (own >= batches || !run(own, {.driver = driver, .stage = &stage}))
          RunIdlePass(model, {first, stop}, rate);
        pairs += driver.SelectedPairs();
        routed_tokens += driver.RoutedTokens();
        driver.Forget();
        done += static_cast<double>(stop - first);
      }
    }
  }
  const std::vector<double> sums = SumOverRanks(device, {pairs, routed_tokens});
  return sums[0] / std::max(sums[1], 1.0);
}

}  // namespace starmoe
