#pragma once

#include <cstdint>
#include <vector>

#include "engine/config/fields.h"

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

// theta^(-2i / head_dim) for each pair i of a head's dimensions, scaled.
std::vector<double> RopeFrequencies(int64_t head_dim, double theta, const RopeScaling& scaling);

}  // namespace starmoe
