#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <string>

namespace starmoe {

using Shape = absl::InlinedVector<int64_t, 4>;

int64_t ElementCount(const Shape& shape);

// Formats a shape as "[8, 256]".
std::string ToString(const Shape& shape);

}  // namespace starmoe
