#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/io/metrics.h"

namespace starmoe {

struct Progress {
  int64_t step;   // The last one finished.
  int64_t steps;  // Of the whole run.

  // After the last step, and after each multiple of `every` unless that is 0.
  bool IsDue(int64_t every) const { return step >= steps || (every > 0 && step % every == 0); }
};

// Watches a run. The trainer calls each hook for every callback in turn.
class Callback {
 public:
  virtual ~Callback() = default;

  // For each file that the callback scores, a name and a hash of its content. A resume or a study
  // is refused if a name's hash has changed.
  virtual std::map<std::string, uint64_t> Inputs() const { return {}; }

  // After every step. Metrics that are added get the step logged.
  virtual void OnStep(const Progress&, Metrics&) {}

  virtual void OnLog(const Progress&, const Metrics&) {}

  // Before a checkpoint is written: whatever a resumed run will not redo must now be on disk.
  virtual void OnSave(const Progress&) {}

  // With the trained model, after the last checkpoint.
  virtual void OnFinish(const Progress&) {}
};

}  // namespace starmoe
