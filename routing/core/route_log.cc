#include "routing/core/route_log.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router_call.h"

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

// Sums what every router is measured by.
Sums MeasureRouting(const Router& router, const Routing& routing) {
  const Tensor &mask = routing.selection.mask, x = Cast(routing.tokens.x, DType::kF32);
  const Tensor p = router.ExpertDistribution(routing.scores);
  Sums sums = {{"pairs", Sum(mask, 0)},
               {"unrouted", Sum(1 - Largest(mask, 1))},
               {"together", OuterSum(mask, mask)},
               {"entropy", -Sum(p * Log(Maximum(p, 1e-30)))},
               {"input", Sum(x, 0)},
               {"input_squares", Sum(x * x)}};
  if (const int64_t k = router.setup().top_k; k < mask.cols()) {
    const Tensor chosen = TopKMask(p, k), last = -Largest(Masked(-p, chosen), 1);
    sums["margin"] = Sum(1 - Largest(Masked(p, 1 - chosen), 1) / Maximum(last, 1e-30));
  }
  return sums;
}

// The largest share of one expert's tokens that also go to one other. Experts with under a tenth
// of an even load are left out, since a few tokens would decide it.
double LargestCoactivation(const Totals& routed) {
  const std::vector<float> together = routed["together"].ToFloats();
  const int64_t experts = routed["together"].cols();
  const double least = std::max(1.0, 0.1 * Total(routed["pairs"]) / static_cast<double>(experts));
  double largest = 0;
  for (int64_t i = 0; i < experts; ++i) {
    const double own = together[i * experts + i];
    for (int64_t j = 0; j < experts && own >= least; ++j) {
      if (j != i) largest = std::max(largest, together[i * experts + j] / own);
    }
  }
  return largest;
}

// The squared length of the mean input, over the mean of the squared lengths.
double MeanShare(const Totals& routed) {
  const Tensor mean = routed.PerToken("input");
  return Total(mean * mean) / std::max(1e-30, Total(routed.PerToken("input_squares")));
}

}  // namespace

void RouteLog::Add(const Router& router, const Routing& routing, int64_t all_tokens) {
  Layer& layer = layers_.try_emplace(routing.tokens.layer, Layer{&router, {step_}}).first->second;
  layer.measured.Add(STARMOE_ROUTER_CALL(router, routing.tokens.layer, Measure, routing),
                     all_tokens);
  layer.selected.Add(MeasureRouting(router, routing.OfRealExperts()), all_tokens);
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
    const auto experts = static_cast<double>(load.size());
    const Tensor& wanted = selected["pairs"];
    own.Set("max_overload",
            std::ranges::max(wanted.ToFloats()) * experts / std::max(1.0, Total(wanted)) - 1);
    own.Set("decision_entropy", Total(selected["entropy"]) / tokens);
    if (selected.sums.contains("margin")) own.Set("margin", Total(selected["margin"]) / tokens);
    own.Set("coactivation", LargestCoactivation(selected));
    own.Set("input_mean_share", MeanShare(selected));
    const Totals measured = layer.measured.OverAllRanks();
    STARMOE_ROUTER_CALL(*layer.router, index, Report, measured, own);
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
