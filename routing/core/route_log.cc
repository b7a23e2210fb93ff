#include "routing/core/route_log.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/collectives.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

// The pairs that each expert computed.
std::vector<double> Counts(const std::vector<Tensor>& all_offsets) {
  std::vector<double> counts(all_offsets.front().size() - 1);
  for (const Tensor& tensor : all_offsets) {
    const std::vector<int32_t> offsets = tensor.ToInts();
    for (size_t e = 0; e < counts.size(); ++e) counts[e] += offsets[e + 1] - offsets[e];
  }
  return SumOverRanks(all_offsets.front().device(), std::move(counts));
}

double Total(const Tensor& counts) {
  const std::vector<float> values = counts.ToFloats();
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

void RouteLog::Add(const Router& router, const Routing& routing, int64_t all_tokens) {
  Layer& layer = layers_.try_emplace(routing.tokens.layer, Layer{&router, {step_}}).first->second;
  const Tensor& mask = routing.selection.mask;
  layer.measured.Add(router.Measure(routing), all_tokens);
  layer.selected.Add({{"pairs", Sum(mask, 0)}, {"unrouted", Sum(1 - Largest(mask, 1))}},
                     all_tokens);
  layer.offsets.push_back(routing.plan.offsets);
}

void RouteLog::Report(Metrics& metrics) const {
  for (const auto& [index, layer] : layers_) {
    std::vector<double> load = Counts(layer.offsets);
    const double pairs = std::accumulate(load.begin(), load.end(), 0.0);
    for (double& share : load) share /= std::max(1.0, pairs);
    const Totals selected = layer.selected.OverAllRanks();
    const auto tokens = static_cast<double>(selected.tokens);

    Metrics own;
    own.Set("load", load);
    own.Set("load_entropy", LoadEntropy(load));
    own.Set("dead_experts", static_cast<double>(std::ranges::count(load, 0.0)));
    own.Set("experts_per_token", pairs / tokens);
    own.Set("unrouted_share", Total(selected["unrouted"]) / tokens);
    own.Set("dropped_pairs", Total(selected["pairs"]) - pairs);
    layer.router->Report(layer.measured.OverAllRanks(), own);
    for (const auto& [name, value] : own.entries()) {
      metrics.Set(fmt::format("router/{}/{}", index, name), value);
    }
  }
}

double LoadEntropy(const std::vector<double>& shares) {
  if (shares.size() == 1) return 1;
  double entropy = 0;
  for (const double share : shares) entropy -= share > 0 ? share * std::log(share) : 0;
  return entropy / std::log(static_cast<double>(shares.size()));
}

}  // namespace starmoe
