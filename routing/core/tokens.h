#pragma once

#include <cstdint>
#include <string_view>

#include "engine/ops/sequences.h"

namespace starmoe {

enum class Purpose { kTraining, kEvaluation, kGeneration };

// What a router is shown: the T tokens of a pass, without padding.
struct Tokens {
  Tensor x;  // [T,D]
  Sequences sequences;
  Purpose purpose;

  // Random draws depend on these three, and on a token's place in its sequence.
  uint64_t seed;
  int64_t layer;
  int64_t first_sample;

  int64_t count() const { return x.rows(); }
  bool training() const { return purpose == Purpose::kTraining; }

  // Draws [T, cols] values. A name repeats its draws, also under recompute and after a resume.
  Tensor Draw(std::string_view name, Distribution distribution, int64_t cols) const;
};

}  // namespace starmoe
