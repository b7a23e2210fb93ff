#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/io/metrics.h"

namespace starmoe {

struct Progress {
  int64_t step;   // The last step that is finished.
  int64_t steps;  // The steps of the whole run.

  // True after the last step, and after each multiple of `every` unless that is 0.
  bool IsDue(int64_t every) const { return step >= steps || (every > 0 && step % every == 0); }
};

// Watches a run. The trainer calls each hook for every callback in turn.
class Callback {
 public:
  virtual ~Callback() = default;

  // Gives a name and a content hash for each file that the callback scores. A resume or a study
  // is refused if a name's hash has changed.
  virtual std::map<std::string, uint64_t> Inputs() const { return {}; }

  // Runs after every step. Adding a metric gets the step logged.
  virtual void OnStep(const Progress&, Metrics&) {}

  virtual void OnLog(const Progress&, const Metrics&) {}

  // Runs before a checkpoint is written. Whatever a resumed run will not redo must go to disk now.
  virtual void OnSave(const Progress&) {}

  // Runs with the trained model, after the last checkpoint.
  virtual void OnFinish(const Progress&) {}
};

}  // namespace starmoe
