#include "recipes/bench/kernel_times.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

namespace starmoe {

void KernelCost::Add(const KernelCost& other) {
  calls += other.calls;
  seconds += other.seconds;
  flops += other.flops;
  bytes += other.bytes;
}

void KernelTimer::CountRows(Backend& backend, const std::function<void()>& step) {
  counting_on_ = &backend;
  step();
  counting_on_ = nullptr;
}

void KernelTimer::Begin(const KernelCall& call) {
  if (timeline_) timeline_->Mark();
  if (counting_on_ == nullptr || !call.used_rows) return;
  int32_t used = 0;
  counting_on_->Download(call.used_rows.data, &used, sizeof(used));
  rows_[call.name].used += used;
  rows_[call.name].all += call.rows;
}

void KernelTimer::End(const KernelCall& call, const char* implementation) {
  if (!timeline_) return;
  timeline_->Mark();
  calls_.push_back({call, implementation});
}

double KernelTimer::ShareOfRowsUsed(const KernelCall& call) const {
  const auto counted = rows_.find(call.name);
  if (!call.used_rows || counted == rows_.end() || counted->second.all == 0) return 1;
  return static_cast<double>(counted->second.used) / static_cast<double>(counted->second.all);
}

Profile KernelTimer::Time(Backend& backend, int64_t steps, const std::function<void()>& step) {
  std::unique_ptr<Timeline> timeline = backend.NewTimeline();
  timeline->Mark();
  timeline_.swap(timeline);
  try {
    for (int64_t i = 0; i < steps; ++i) step();
  } catch (...) {
    timeline_.reset();  // It must not outlive the device.
    throw;
  }
  timeline_.swap(timeline);
  timeline->Mark();
  const std::vector<double> intervals = timeline->Intervals();  // Gaps alternate with kernels.

  const double per_step = 1 / static_cast<double>(steps);
  std::map<std::string, std::map<std::tuple<std::string, DType, std::string>, KernelCost>> costs;
  for (size_t i = 0; i < calls_.size(); ++i) {
    const auto& [call, implementation] = calls_[i];
    const std::string shape =
        fmt::format("{}{}{}", call.form, *call.form != 0 ? " " : "", fmt::join(call.sizes, "x"));
    const double share = per_step * ShareOfRowsUsed(call);
    costs[call.name][{shape, call.dtype, implementation}].Add(
        {per_step, per_step * intervals[2 * i + 1], share * call.flops, share * call.bytes});
  }
  calls_.clear();

  Profile profile{.step_seconds = per_step * std::reduce(intervals.begin(), intervals.end())};
  for (const auto& [name, by_shape] : costs) {
    KernelTime& kernel = profile.kernels.emplace_back(KernelTime{{}, name});
    for (const auto& [key, cost] : by_shape) {
      const auto& [shape, dtype, implementation] = key;
      kernel.Add(cost);
      kernel.shapes.push_back({cost, shape, dtype, implementation});
    }
    std::ranges::sort(kernel.shapes, std::greater(), &KernelCost::seconds);
  }
  std::ranges::sort(profile.kernels, std::greater(), &KernelCost::seconds);
  return profile;
}

}  // namespace starmoe
