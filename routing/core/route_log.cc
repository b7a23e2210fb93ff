#include "routing/core/route_log.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/math.h"

namespace starmoe {
namespace {

// Each expert's share of the selected pairs.
std::vector<double> Load(const std::vector<Tensor>& all_offsets) {
  std::vector<double> load(all_offsets.front().size() - 1);
  for (const Tensor& tensor : all_offsets) {
    const std::vector<int32_t> offsets = tensor.ToInts();
    for (size_t e = 0; e < load.size(); ++e) load[e] += offsets[e + 1] - offsets[e];
  }
  const double pairs = std::max(1.0, std::accumulate(load.begin(), load.end(), 0.0));
  for (double& share : load) share /= pairs;
  return load;
}

}  // namespace

void RouteLog::Add(int64_t layer, const Router& router, const Routing& routing) {
  Totals& totals = layers_[layer];
  Sums sums = router.Measure(routing);
  for (size_t i = 0; i < totals.sums.size(); ++i) sums[i] = sums[i] + totals.sums[i];
  totals.sums = std::move(sums);
  totals.router = &router;
  totals.tokens += routing.x.rows();
  totals.offsets.push_back(routing.plan.offsets);
}

void RouteLog::Report(int64_t step, Metrics& metrics) const {
  for (const auto& [layer, totals] : layers_) {
    const std::vector<double> load = Load(totals.offsets);
    Metrics own;
    own.Set("load", load);
    own.Set("load_entropy", LoadEntropy(load));
    own.Set("dead_experts", static_cast<double>(std::ranges::count(load, 0.0)));
    totals.router->Report(totals.sums, {totals.tokens, step}, own);
    for (const auto& [name, value] : own.entries()) {
      metrics.Set(fmt::format("router/{}/{}", layer, name), value);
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
