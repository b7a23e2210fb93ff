#pragma once

#include <cstdint>

#include "engine/cuda/device.h"

namespace starmoe::cuda {

// What one thread got from each intrinsic. A thread offers its index in the block.
struct Observation {
  int32_t shuffled, shuffled_xor, shuffled_up;
  uint32_t ballot;  // The threads whose index divides by 3 vote yes.
  int32_t first_set_bit;
  int32_t from_next_lane, from_opposite_thread;  // Passed through shared memory.
  float before_atomic_add;                       // A counter's value before adding 1.
  float rounded;                                 // 1 + index / 256, as bf16.
};

inline constexpr int kObservers = 64;

// Runs a grid of 3 x 2 blocks of kObservers threads. `counter` and `observations` are on the
// device.
void Observe(const Device& device, float* counter, Observation* observations);

}  // namespace starmoe::cuda
