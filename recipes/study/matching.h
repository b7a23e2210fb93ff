#pragma once

#include "recipes/runner/footprint.h"
#include "recipes/study/study.h"

namespace starmoe {

// Each is the difference as a share of the smaller.
struct SizeMismatch {
  double parameters, flops;
};

SizeMismatch Mismatch(const Footprint& a, const Footprint& b);

// Rejects arms that differ by more than their routers would explain.
void CheckMatched(const Arm& first, const Arm& other);

}  // namespace starmoe
