#include "recipes/probe/subject.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "recipes/probe/host_routing.h"
#include "recipes/tasks/passes.h"
#include "routing/geometry/sampling.h"

namespace starmoe {
namespace {

constexpr int64_t kTokensInPass = 2048;

// Any other order is the layer whose experts are to run. kPass is followed by its stage's bounds.
constexpr int64_t kPass = -1, kStop = -2;

}  // namespace

std::string Subject::Lead(const std::function<std::string()>& work) const {
  Device& device = model_.device();
  device.communicator().SuspendTimeout(true);  // The analysis may take minutes.
  // These passes are shaped unlike training's, so neither could use the other's cached blocks.
  device.allocator().ReleaseCache();
  std::string result;
  if (device.mesh().leads()) {
    result = work();
    Share(kStop);
  } else {
    Follow();
  }
  result = GatherFromRanks(device, result)[0];
  device.allocator().ReleaseCache();
  device.communicator().SuspendTimeout(false);
  return result;
}

int64_t Subject::Share(int64_t order) const {
  model_.device().communicator().NoteProgress();
  return std::llround(GatherFromRanks(model_.device(), static_cast<double>(order))[0]);
}

void Subject::Follow() const {
  for (int64_t order = Share(0); order != kStop; order = Share(0)) {
    if (order == kPass) {
      RunIdlePass(model_, {Share(0), Share(0)});
    } else {
      model_.RunExpert(order, 0, Tensor::Full(model_.device(), {1, model_.config().width}, 0));
    }
  }
}

std::vector<int64_t> Subject::AllSources() const {
  std::vector<int64_t> all(sources_.count());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<std::vector<Subject::Batch>> Subject::Waves(std::span<const int64_t> chosen,
                                                        int64_t copies,
                                                        int64_t bytes_per_token) const {
  int64_t most_tokens = kTokensInPass;
  for (const int64_t source : chosen) most_tokens = std::max(most_tokens, sources_.lengths[source]);
  const int64_t passes = PassesInWave(
      model_, copies * BytesBetweenLayers(model_, most_tokens) + bytes_per_token * most_tokens);
  std::vector<std::vector<Batch>> waves;
  while (!chosen.empty()) {
    int64_t count = 0;
    for (int64_t longest = 0; count < std::ssize(chosen); ++count) {
      longest = std::max(longest, sources_.lengths[chosen[count]]);
      if (count > 0 && (count + 1) * longest > kTokensInPass) break;
    }
    if (waves.empty() || std::ssize(waves.back()) == passes) waves.emplace_back();
    waves.back().push_back(chosen.first(count));
    chosen = chosen.subspan(count);
  }
  return waves;
}

void Subject::Run(std::span<Walk> walks, int64_t stop, Sources::Scored scored) const {
  for (int64_t first = walks.empty() ? stop : walks[0].stage.first, next = 0; first < stop;
       first = next) {
    next = NextStop(model_, first, stop);
    for (Walk& walk : walks) {
      for (const int64_t order : {kPass, first, next}) Share(order);
      walk.stage.stop = next;
      walk.losses = sources_.run(walk.batch, {.driver = walk.driver, .stage = &walk.stage}, scored);
      walk.driver.Forget();
    }
  }
}

void Subject::WatchAll(const Watch& watch, int64_t last_layer) const {
  const std::vector<int64_t> all = AllSources();
  int64_t done = 0;
  for (const std::vector<Batch>& wave : Waves(all)) {
    std::vector<Walk> walks;
    for (const Batch batch : wave) {
      walks.push_back(
          {batch, RouteDriver::ForWatching(std::bind_front(std::cref(watch), batch, done))});
      for (const int64_t source : batch) done += sources_.lengths[source];
    }
    Advance(walks, std::min(last_layer + 1, model_.config().layers));
  }
}

void Subject::KeepTokens(
    std::span<const int64_t> layers, int64_t budget, uint64_t seed, int64_t most_bytes,
    const std::function<void(int64_t, const geometry::RoutedTokens&)>& use) const {
  const ModelConfig& model = model_.config();
  const std::vector<int64_t>& lengths = sources_.lengths;
  const geometry::Thinning thinning(std::reduce(lengths.begin(), lengths.end()), budget, seed);
  const int64_t count = thinning.Kept();
  // One layer's tokens are not part of the spare memory.
  const size_t at_once = 1 + std::min(most_bytes, model_.memory().spare_bytes / 2) /
                                 (BytesOfKeptToken(model) * std::max<int64_t>(1, count));
  std::map<int64_t, geometry::RoutedTokens> kept;
  const auto keep = [&](Batch batch, int64_t before, const Tensor& x, const Routing& routing) {
    const auto found = kept.find(routing.tokens.layer);
    if (found == kept.end()) return;
    const std::vector<float> inputs = x.ToFloats();
    const HostRouting host(routing);
    for (int64_t t = 0; const int64_t source : batch) {
      for (const int64_t end = t + lengths[source]; t < end; ++t) {
        if (!thinning.Keeps(before + t)) continue;
        found->second.Add(source, std::span(inputs).subspan(t * model.width, model.width),
                          host.Scores(t), host.RouteOf(t));
      }
    }
  };
  while (!layers.empty()) {
    const auto together = layers.first(std::min(at_once, layers.size()));
    layers = layers.subspan(together.size());
    for (const int64_t layer : together) {
      (kept[layer] = {model.width, model.moe.OfLayer(layer).experts}).Reserve(count);
    }
    WatchAll(keep, std::ranges::max(together));
    for (const int64_t layer : together) use(layer, kept.extract(layer).mapped());
  }
}

std::vector<float> Subject::RunExpert(int64_t layer, int32_t expert,
                                      std::span<const float> inputs) const {
  const int64_t width = model_.config().width, count = std::ssize(inputs) / width;
  std::vector<float> outputs;
  outputs.reserve(inputs.size());
  for (int64_t first = 0; first < count; first += kTokensInPass) {
    const int64_t rows = std::min(kTokensInPass, count - first);
    Share(layer);
    const Tensor x = Tensor::FromFloats(model_.device(), {rows, width},
                                        inputs.subspan(first * width, rows * width));
    const std::vector<float> y = model_.RunExpert(layer, expert, x).ToFloats();
    outputs.insert(outputs.end(), y.begin(), y.end());
  }
  return outputs;
}

// Beside its input and scores, it has a route in two small blocks of the heap.
int64_t BytesOfKeptToken(const ModelConfig& model) {
  return 4 * (model.width + model.moe.experts) + 16 * model.moe.top_k + 96;
}

void RequireFinite(bool is_finite, int64_t layer) {
  if (is_finite) return;
  Fail(ErrorCode::kAborted, "the model has diverged: layer {} has values that are not finite",
       layer);
}

}  // namespace starmoe
