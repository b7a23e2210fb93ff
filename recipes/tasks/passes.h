#pragma once

#include "layers/models/model.h"
#include "routing/core/adaptation.h"

namespace starmoe {

struct PassOptions {
  Adaptation adaptation = {};            // If its rate is above 0, the routers are left adapted.
  std::function<void(double)> progress;  // Gets the share that is done. May be empty.
};

// Takes part in the other ranks' pass with nothing to compute, since they may need its experts.
void RunIdlePass(const Model& model, double adaptation_rate = 0);

// The one loop over evaluation passes. Every rank calls it. The ranks take batches in turn, and
// `run` either makes one forward pass with the driver, or returns false if that batch is empty.
// Returns the mean number of experts for a token, over all ranks and layers; 0 without experts.
double RunPasses(const Model& model, int64_t batches, const PassOptions& options,
                 const std::function<bool(int64_t batch, RouteDriver& driver)>& run);

}  // namespace starmoe
