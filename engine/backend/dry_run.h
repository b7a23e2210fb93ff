#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace starmoe {

// A back end with no memory behind its addresses, whose kernels do nothing and whose downloads are
// zeros. A training step on it makes the real step's allocations, so it predicts memory for any
// model and router without a formula to keep up to date.
std::unique_ptr<Backend> NewDryRunBackend(Precision fastest, int64_t logit_chunk_elements,
                                          bool has_int16 = false);

}  // namespace starmoe
