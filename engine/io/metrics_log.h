#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "engine/base/file.h"
#include "engine/io/metrics.h"
#include "engine/io/tensorboard.h"

namespace starmoe {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

// Visits each step that a run has logged, in order.
void VisitLoggedSteps(const Path& folder,
                      const std::function<void(int64_t, const Metrics&)>& visit);

// What a run logged at one step; empty if nothing.
Metrics ReadScalars(const Path& folder, int64_t step);

// One line of metrics.jsonl, with its ending.
std::string MetricsLine(int64_t step, const Metrics& metrics);

// A run's metrics.jsonl and its TensorBoard events.
class MetricsLog {
 public:
  // Keeps what is logged up to `last_step`, so that a resumed run reads as an unbroken one.
  MetricsLog(const Path& folder, int64_t last_step);

  void Write(int64_t step, const Metrics& metrics);
  void Sync() { lines_.Sync(); }

 private:
  EventFile events_;
  OutputFile lines_;
};

}  // namespace starmoe
