#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/optim/schedule.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// Statistics that add up over micro-batches, layers and ranks. Counts in fp32 are exact to 2^24.
using Sums = std::map<std::string, Tensor>;

// Sums, and what they cover.
struct Totals {
  int64_t step = 0;  // The first step is 1; Adapt gets 0.
  int64_t tokens = 0;
  Sums sums;
  int64_t epoch_steps = 0;  // For UpdateAfterStep, in a run by epochs: how many steps one has.
  SchedulePoint schedule;   // For the updates: where the step lies in the optimizer's schedule.

  void Add(const Sums& more, int64_t more_tokens);

  // Adds up the sums. `tokens` must already count all ranks. Every rank must call it.
  Totals OverAllRanks() const;

  const Tensor& operator[](const std::string& name) const;
  Tensor PerToken(const std::string& name) const;
};

}  // namespace starmoe
