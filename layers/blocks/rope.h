#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "engine/config/fields.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// Slows the rotary frequencies, to stretch a model over a longer context than it first had.
struct RopeScaling {
  enum class Type { kNone, kLinear, kLlama3, kYarn };

  Type type = Type::kNone;
  double factor = 8;
  int64_t original_context = 8192;
  double low_turns = 1, high_turns = 4;

  // Only YaRN has these.
  double beta_fast = 32, beta_slow = 1;
  bool truncate = true;
  double attention_factor = 0, mscale = 0, mscale_all_dim = 0;

  void Describe(Fields& f);

  double Magnitude() const;    // The factor on the cosines and sines.
  double ScoreFactor() const;  // The factor that latent attention puts on its scores.
};

// Which dimensions of a head turn with the position, and how fast.
struct RopeConfig {
  double theta = 10000;
  double fraction = 1;
  bool adjacent = false;
  RopeScaling scaling;

  void Describe(Fields& f);

  int64_t DimsOf(int64_t head_dim) const {
    return static_cast<int64_t>(fraction * static_cast<double>(head_dim));
  }

  // One for each pair of `dims` dimensions. Pair i has theta^(-2i / dims), before scaling.
  std::vector<double> Frequencies(int64_t dims) const;
};

// The cosines and sines that Rope reads. Layers that turn alike share a table, which grows with the
// longest sequence seen.
class RopeTables {
 public:
  RopeTables(Device& device, double magnitude) : device_(device), magnitude_(magnitude) {}

  // fp32 [count, 2 * frequencies], for the positions from `first`.
  Tensor Rows(const std::vector<double>& frequencies, int64_t first, int64_t count);

 private:
  Device& device_;
  double magnitude_;
  std::map<std::vector<double>, Tensor> tables_;
};

}  // namespace starmoe
