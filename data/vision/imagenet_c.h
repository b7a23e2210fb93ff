#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// One corruption at one severity, as class folders.
struct CorruptedSet {
  std::string corruption;
  int64_t severity;  // From 1 to 5.
  Path folder;
};

// The sets under `root`: the benchmark's 15 in its order, then others by name, each by severity.
std::vector<CorruptedSet> FindCorruptedSets(const Path& root);

// Whether a corruption is among the 15 that the benchmark averages.
bool IsBenchmarkCorruption(const std::string& corruption);

// The mCE, from each set's top-1 error over AlexNet's. Nothing unless all 15 have all 5 severities.
std::optional<double> MeanCorruptionError(std::span<const CorruptedSet> sets,
                                          std::span<const double> errors);

}  // namespace starmoe
