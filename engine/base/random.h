#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "engine/base/portable.h"

namespace starmoe {

// A counter-based random stream (Philox 4x32-10). Draw i is a pure function of the key and i, so
// nothing is saved for a resume, recompute sees the same draws, and threads may draw in any order.
class Random {
 public:
  // Streams that differ in seed, name or step are independent.
  Random(uint64_t seed, std::string_view name, uint64_t step = 0);

  STARMOE_HOST_DEVICE uint64_t Bits(uint64_t index) const { return Philox(key_, index, step_); }

  // The draw is in (0, 1).
  STARMOE_HOST_DEVICE float Uniform(uint64_t index) const { return ToUnit(Bits(index)); }

  // The draw has mean 0 and variance 1.
  STARMOE_HOST_DEVICE float Normal(uint64_t index) const {
    const uint64_t bits = Bits(index);
    return sqrtf(-2 * logf(ToUnit(bits))) * CosineOfTurns(ToUnit(bits >> 32));
  }

  // The first two words of the block for the counter (low, high).
  STARMOE_HOST_DEVICE static uint64_t Philox(uint64_t key, uint64_t low, uint64_t high) {
    uint64_t c0 = low & kWord, c1 = low >> 32, c2 = high & kWord, c3 = high >> 32;
    uint64_t k0 = key & kWord, k1 = key >> 32;
    for (int round = 0; round < 10; ++round) {
      const uint64_t p0 = c0 * 0xD2511F53U, p2 = c2 * 0xCD9E8D57U;
      c0 = (p2 >> 32) ^ c1 ^ k0;
      c1 = p2 & kWord;
      c2 = (p0 >> 32) ^ c3 ^ k1;
      c3 = p0 & kWord;
      k0 = (k0 + 0x9E3779B9U) & kWord;
      k1 = (k1 + 0xBB67AE85U) & kWord;
    }
    return c0 | (c1 << 32);
  }

 private:
  static constexpr uint64_t kWord = 0xffffffffU;

  STARMOE_HOST_DEVICE static float ToUnit(uint64_t bits) {
    return (static_cast<float>(bits & 0x7fffffU) + 0.5F) * 0x1p-23F;
  }

  STARMOE_HOST_DEVICE static float CosineOfTurns(float turns) {
#ifdef __CUDA_ARCH__
    return cospif(2 * turns);  // On a GPU, cosf takes local memory.
#else
    return cosf(6.2831853F * turns);
#endif
  }

  uint64_t key_;
  uint64_t step_;
};

}  // namespace starmoe
