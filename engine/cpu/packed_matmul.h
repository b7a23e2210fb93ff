#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// TileMatMul for fp32 with an inner size above 0, by our own kernel. It takes any shape at no cost
// of preparation, but copies its operands, which only a large matmul repays.
void PackedMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

}  // namespace starmoe::cpu
