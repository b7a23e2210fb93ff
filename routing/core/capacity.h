#pragma once

#include "routing/core/router.h"

namespace starmoe {

// Drops pairs until no expert has more than ceil(capacity_factor * T * k / E) tokens.
Selection WithinCapacity(const Router& router, const Tensor& scores, const Selection& selection);

}  // namespace starmoe
