#pragma once

#include "recipes/runner/footprint.h"
#include "recipes/study/study.h"

namespace starmoe {

// How much two models differ in size and in cost, each as a share of the smaller model's.
struct SizeMismatch {
  static constexpr double kMost = 0.003;  // Routers of different sizes explain this much.

  double parameters, flops;

  bool IsSmall() const { return parameters <= kMost && flops <= kMost; }
};

SizeMismatch Mismatch(const Footprint& a, const Footprint& b);

// Rejects two named arms whose mismatch is not small.
void CheckMatched(const std::string& first, const Footprint& a, const std::string& other,
                  const Footprint& b);

// Makes the arms' figures mean the same, before any is trained. Unlike tokenizers are compared in
// bits per byte, and `precision: auto` follows the cells on disk. Rejects arms that would be scored
// on different held-out data, or are declared as matched but are not. `file` names the study in
// messages.
void MakeComparable(const Path& file, Study& study);

}  // namespace starmoe
