#pragma once

#include <chrono>
#include <vector>

namespace starmoe {

// Reads a device's clock between its kernels, without waiting for them. This class itself suits a
// device whose kernels are done when they return.
class Timeline {
 public:
  virtual ~Timeline() = default;

  // Notes when the device has finished the kernels called so far.
  virtual void Mark() { times_.push_back(std::chrono::steady_clock::now()); }

  // Waits for the last mark, and returns the seconds from each mark to the next.
  virtual std::vector<double> Intervals() {
    std::vector<double> seconds;
    for (size_t i = 1; i < times_.size(); ++i) {
      seconds.push_back(std::chrono::duration<double>(times_[i] - times_[i - 1]).count());
    }
    return seconds;
  }

 private:
  std::vector<std::chrono::steady_clock::time_point> times_;
};

}  // namespace starmoe
