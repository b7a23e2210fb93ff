#pragma once

#include "layers/models/model.h"

namespace starmoe {

// One layer's routes for the T tokens of a pass.
struct GivenRoutes {
  int64_t longest;
  std::vector<int64_t> experts;  // [T, longest], with -1 for none.
  std::vector<bool> is_given;    // [T]. The router chooses for the others, and any free experts.

  // Rejects an expert that the layer lacks, or that a route has twice, and blames `origin`.
  RouteDriver::Recorded For(const MoeConfig& moe, int64_t layer, Device& device,
                            const std::string& origin) const;
};

// Sends tokens to the experts that a capture has for them. It reads only `tokens`, `sources` and
// layers.N.experts, and finds a sequence by its tokens, so batches and ranks do not matter. A
// sequence that was not recorded is rejected, but generation may go on beyond the record.
Model::Replay ReplayOf(const Path& capture, const ModelConfig& model, Device& device);

}  // namespace starmoe
