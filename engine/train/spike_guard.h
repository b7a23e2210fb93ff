#pragma once

#include <cstdint>
#include <vector>

#include "engine/io/checkpoint.h"

namespace starmoe {

// Tells a step whose loss or gradient norm lies far above those of the steps before it.
class SpikeGuard {
 public:
  // A spike is recorded too, so that a lasting change of level soon counts as ordinary.
  bool RecordAndJudge(double loss, double gradient_norm);

  NamedParts Stored(Device& device) const;
  void Resume(const Checkpoint& checkpoint,
              Device& device);  // One without a record starts it afresh.

 private:
  static constexpr int64_t kWindow = 128;

  // The loss and the norm of the last steps, as [kWindow, 2], newest last. A norm of -1 marks a row
  // as unused.
  std::vector<float> window_ = std::vector<float>(2 * kWindow, -1);
};

}  // namespace starmoe
