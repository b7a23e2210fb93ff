#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Our own TileMatMul kernel, for fp32 with an inner size above 0. It needs no preparation for a new
// shape, but copies its operands, which only a large matmul repays.
void PackedMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

}  // namespace starmoe::cpu
