#pragma once

#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

// While it exists, this thread's StopGradient gives the values of a first pass in every later one.
// Backward takes those for constants, so finite differences must too.
class StoppedValues {
 public:
  StoppedValues();
  ~StoppedValues();
  StoppedValues(const StoppedValues&) = delete;
  StoppedValues& operator=(const StoppedValues&) = delete;

  void StartPass() { next_ = 0; }

  // Gives x itself if there is no such object.
  static Tensor Hold(const Tensor& x);

 private:
  std::vector<Tensor> values_;
  size_t next_ = 0;
};

}  // namespace starmoe
