#pragma once

#include <cstdint>
#include <limits>

#include "engine/io/checkpoint.h"

namespace starmoe {

// Tells a blow-up of the training loss from its noise, by a moving average and a ceiling that
// follows the average down but never up. docs/runs.md gives the rule.
class LossMonitor {
 public:
  void Add(double loss);

  bool has_blown_up() const { return average_ > ceiling_; }
  bool IsOrdinary(double loss) const { return !has_blown_up() && loss <= ceiling_; }
  double average() const { return average_; }

  void Save(Counters& counters) const;
  void Resume(const Checkpoint& checkpoint);  // One without these counters starts it afresh.

 private:
  int64_t count_ = 0;
  double first_ = 0;
  double average_ = 0;
  double ceiling_ = std::numeric_limits<double>::infinity();
};

}  // namespace starmoe
