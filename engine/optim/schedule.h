#pragma once

#include <cstdint>
#include <optional>

#include "engine/config/fields.h"

namespace starmoe {

// Where a step lies in a schedule. Any rate can follow that course, between ends of its own.
struct SchedulePoint {
  double warmed = 1;     // Rises from 0 to 1 over the warm-up.
  double remaining = 1;  // Falls from 1 to 0 over the decay.

  double Rate(double peak, double last) const {
    return remaining == 1 ? peak * warmed : last + (peak - last) * remaining;
  }
};

// The keys under `optimizer` that give the course of the learning rate.
struct Schedule {
  enum class Type { kCosine, kLinear, kConstant, kWsd };
  enum class Decay { kCosine, kLinear, kSqrt };

  Type type = Type::kCosine;
  int64_t warmup_steps = 0;
  std::optional<int64_t> decay_steps;
  Decay decay_shape = Decay::kLinear;

  void Describe(Fields& f);

  // `step` runs from 1 to `steps`. The peak is at the end of the warm-up.
  SchedulePoint At(int64_t step, int64_t steps) const;
};

}  // namespace starmoe
