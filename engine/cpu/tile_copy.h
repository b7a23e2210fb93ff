#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Does ElementwiseKernels::Copy on the calling thread.
void CopyTile(View from, View to, Write write = Write::kReplace);

void ZeroTile(View tile);

}  // namespace starmoe::cpu
