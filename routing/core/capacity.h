#pragma once

#include "routing/core/router.h"

namespace starmoe {

// What is left of the selection when no expert takes over ceil(capacity_factor * T * k / E) tokens.
Selection WithinCapacity(const Router& router, const Tensor& scores, const Selection& selection);

}  // namespace starmoe
