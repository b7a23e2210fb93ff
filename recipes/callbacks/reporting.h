#pragma once

// The callbacks that every run has.

#include <memory>

#include "engine/base/file.h"
#include "engine/train/callback.h"

namespace starmoe {

// Writes metrics.jsonl and TensorBoard events in `folder`, going on from `start`.
std::unique_ptr<Callback> NewMetricsWriter(const Path& folder, const Progress& start);

// Shows loss, speed and time left on standard error.
std::unique_ptr<Callback> NewProgressLine(const Progress& start);

}  // namespace starmoe
