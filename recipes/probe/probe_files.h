#pragma once

#include <fmt/format.h>

#include "engine/base/file.h"

namespace starmoe {

// What `starmoe probe` writes, and the folder in which a run has such a file for each probed step.
inline constexpr const char* kProbesFile = "probes.json";
inline constexpr const char* kProbesFolder = "probes";

// The folder in which a run keeps the routes that the churn callback has measured.
inline constexpr const char* kChurnFolder = "churn";

inline Path ProbesOfStep(const Path& run, int64_t step) {
  return run / kProbesFolder / fmt::format("step-{:08}.json", step);
}

}  // namespace starmoe
