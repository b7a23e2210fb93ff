#pragma once

#include <map>
#include <vector>

#include "routing/core/router.h"

namespace starmoe {

// Totals each layer's routing over the micro-batches of a step.
class RouteLog {
 public:
  explicit RouteLog(int64_t step) : step_(step) {}

  void Add(const Router& router, const Routing& routing, int64_t all_tokens);

  // Sets router/LAYER/NAME for the load, and for each router's own metrics. They cover all ranks,
  // each of which must call it.
  void Report(Metrics& metrics) const;

 private:
  struct Layer {
    const Router* router;
    Totals measured;
    Totals selected;
    std::vector<Tensor> offsets;  // Each micro-batch's exact counts, read only at the end.
  };

  int64_t step_;
  std::map<int64_t, Layer> layers_;
};

// The entropy of the experts' shares over ln E: 1 for an even load, 0 when one expert has it all.
double LoadEntropy(const std::vector<double>& shares);

}  // namespace starmoe
