#include "engine/train/loss_monitor.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace starmoe {

void LossMonitor::Add(double loss) {
  constexpr int64_t kWindow = 20;
  constexpr double kShare = 0.25, kLeastMargin = 0.1;
  if (count_++ == 0) first_ = loss;
  last_ = loss;
  const auto averaged = static_cast<double>(std::min(count_, kWindow));
  average_ += (loss - average_) / averaged;
  const double margin = std::max({kShare * (first_ - average_), kShare * average_, kLeastMargin});
  // An average of few steps is noisier, so it gets a wider margin.
  ceiling_ = std::min(ceiling_, average_ + margin * std::sqrt(kWindow / averaged));
}

void LossMonitor::Save(Counters& counters) const {
  counters["loss_count"] = count_;
  counters["loss_first"] = std::bit_cast<int64_t>(first_);
  counters["loss_last"] = std::bit_cast<int64_t>(last_);
  counters["loss_average"] = std::bit_cast<int64_t>(average_);
  counters["loss_ceiling"] = std::bit_cast<int64_t>(ceiling_);
}

void LossMonitor::Resume(const Checkpoint& checkpoint) {
  count_ = checkpoint.CounterOr("loss_count", 0);
  if (count_ == 0) return;
  first_ = std::bit_cast<double>(checkpoint.Counter("loss_first"));
  last_ = std::bit_cast<double>(checkpoint.Counter("loss_last"));
  average_ = std::bit_cast<double>(checkpoint.Counter("loss_average"));
  ceiling_ = std::bit_cast<double>(checkpoint.Counter("loss_ceiling"));
}

}  // namespace starmoe
