#pragma once

#include <cstdint>

namespace starmoe::cpu {

// Returns memory aligned to 256 bytes, to be released with std::free, or null if there is none.
void* AllocateHost(int64_t bytes);

// The bytes that can be allocated without swapping, within the container's or batch job's limits.
int64_t AvailableHostBytes();

}  // namespace starmoe::cpu
