#pragma once

#include <cstdint>

namespace starmoe::cpu {

// Aligned to 256 bytes, and released with std::free. Null if the system refuses.
void* AllocateHost(int64_t bytes);

// What can be allocated without swapping, within the limits of the container or batch job.
int64_t AvailableHostBytes();

}  // namespace starmoe::cpu
