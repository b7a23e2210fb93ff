#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace starmoe {

// Uses every core that OpenMP offers; OMP_NUM_THREADS lowers that.
std::unique_ptr<Backend> NewCpuBackend();

}  // namespace starmoe
