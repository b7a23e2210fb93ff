#pragma once

#include <set>
#include <string>

#include "engine/params/parameters.h"

namespace starmoe {

// Warns of trained tensors whose gradient is zero in each of the first steps that it sees.
class GradientWatch {
 public:
  explicit GradientWatch(const Parameters& parameters);

  // Every rank calls this after a step, whose gradients must still be in their buckets.
  void Observe(bool is_last_step);

 private:
  const Parameters& parameters_;
  std::set<std::string> silent_;  // The tensors that have had no gradient so far.
  int64_t steps_ = 0;
};

}  // namespace starmoe
