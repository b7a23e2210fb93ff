#pragma once

#include "layers/models/model.h"
#include "routing/core/adaptation.h"

namespace starmoe {

struct PassOptions {
  Adaptation adaptation = {};            // If its rate is above 0, the routers are left adapted.
  std::function<void(double)> progress;  // Gets the share that is done. May be empty.
};

// Takes part in the other ranks' pass, or in one stage of it, with nothing to compute, since they
// may need its experts.
void RunIdlePass(const Model& model, Stage stage = {}, double adaptation_rate = 0);

// A *wave* is the passes that go through each layer together, if the layers take turns in memory.
// This says how many it may have, when each keeps `bytes` between layers. Otherwise it is 1.
int64_t PassesInWave(const Model& model, int64_t bytes);

// What a pass of this many tokens keeps between layers: its stream, and any routes to replay.
int64_t BytesBetweenLayers(const Model& model, int64_t tokens);

// Where a wave that is before layer `first` pauses next, on its way to `stop`.
int64_t NextStop(const Model& model, int64_t first, int64_t stop);

// The one loop over evaluation passes. Every rank calls it. The ranks take batches in turn, and
// `run` either calls Forward with the pass, or returns false if that batch is empty. It may be
// called again with the same batch, for the next Stage. A batch has up to `tokens`.
// Returns the mean number of experts for a token, over all ranks and layers; 0 without experts.
double RunPasses(const Model& model, int64_t batches, int64_t tokens, const PassOptions& options,
                 const std::function<bool(int64_t batch, const Pass& pass)>& run);

}  // namespace starmoe
