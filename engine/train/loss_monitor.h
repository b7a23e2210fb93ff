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
  bool is_ordinary() const { return !has_blown_up() && last_ <= ceiling_; }
  // At the end of a run, the average has no time to follow a blow-up.
  bool may_have_blown_up() const { return has_blown_up() || last_ > 2 * ceiling_; }
  double last() const { return last_; }

  void Save(Counters& counters) const;
  void Resume(const Checkpoint& checkpoint);  // One without these counters starts it afresh.

 private:
  int64_t count_ = 0;
  double first_ = 0;
  double last_ = 0;
  double average_ = 0;
  double ceiling_ = std::numeric_limits<double>::infinity();
};

}  // namespace starmoe
