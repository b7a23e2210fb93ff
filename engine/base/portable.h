#pragma once

#include <cstdint>

// Marks a scalar formula that both CPU code and CUDA kernels call.
#ifdef __CUDACC__
#define STARMOE_HOST_DEVICE __host__ __device__
#else
#define STARMOE_HOST_DEVICE
#endif

namespace starmoe {

STARMOE_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
STARMOE_HOST_DEVICE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace starmoe
