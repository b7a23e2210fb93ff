#pragma once

#include "layers/models/model.h"

namespace starmoe {

// Sends tokens to the experts that a capture has for them. It reads only `tokens`, `sources` and
// layers.N.experts, and finds a sequence by its tokens, so batches and ranks do not matter. A
// sequence that was not recorded is rejected, but generation may go on beyond the record.
Model::Replay ReplayOf(const Path& capture, const ModelConfig& model, Device& device);

}  // namespace starmoe
