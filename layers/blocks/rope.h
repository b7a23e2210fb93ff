#pragma once

#include <cstdint>
#include <vector>

#include "engine/config/fields.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// Slows the rotary frequencies, to stretch a model over a longer context than it first had.
struct RopeScaling {
  enum class Type { kNone, kLinear, kLlama3 };

  Type type = Type::kNone;
  double factor = 8;
  double low_turns = 1;
  double high_turns = 4;
  int64_t original_context = 8192;

  void Describe(Fields& f);
};

// The cosines and sines that Rope reads. The table grows with the longest sequence seen.
class RopeRows {
 public:
  // Pair i of a head's dimensions has the frequency theta^(-2i / head_dim), before scaling.
  RopeRows(Device& device, int64_t head_dim, double theta, const RopeScaling& scaling);

  // fp32 [count, head_dim], for the positions from `first`.
  Tensor Get(int64_t first, int64_t count);

 private:
  Device& device_;
  std::vector<double> frequencies_;
  Tensor table_;
};

}  // namespace starmoe
