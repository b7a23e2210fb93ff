#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace starmoe {

// The definition of every kernel: plain loops in double precision over host memory, rounded once
// when a result is stored. It is slow, and but for the random draws it shares no arithmetic with
// the back ends that it judges.
std::unique_ptr<Backend> NewReferenceBackend();

}  // namespace starmoe
