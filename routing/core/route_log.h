#pragma once

#include <map>

#include "routing/core/router.h"

namespace starmoe {

// Totals each layer's routing over the micro-batches of a step.
class RouteLog {
 public:
  void Add(int64_t layer, const Router& router, const Routing& routing);

  // Sets router/LAYER/load, load_entropy and dead_experts, and each router's own metrics.
  void Report(int64_t step, Metrics& metrics) const;

 private:
  struct Totals {
    const Router* router = nullptr;
    int64_t tokens = 0;
    std::vector<Tensor> offsets;  // Of each micro-batch's plan: exact counts, read only at the end.
    Sums sums;
  };

  std::map<int64_t, Totals> layers_;
};

// The entropy of the experts' shares over ln E: 1 for an even load, 0 when one expert has it all.
double LoadEntropy(const std::vector<double>& shares);

}  // namespace starmoe
