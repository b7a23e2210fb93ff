#include "engine/cuda/grouped_choice.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cuda/event_timeline.h"

namespace starmoe::cuda {

// The trial runs at the first use, so fp32 and dense models never pay for it.
const NamedGroupedKernel* GroupedChoice::For(const GroupedCall& call) {
  if (!std::exchange(tried_, true)) DropThoseThatFailTheTrial();
  if (kernels_.size() < 2) return kernels_.empty() ? nullptr : &kernels_.front();
  const std::array<int64_t, 5> shape = {
      static_cast<int64_t>(call.pass), call.groups.count(), call.a.cols, call.c.cols,
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(call.a.rows)))};
  if (const auto known = fastest_.find(shape); known != fastest_.end())
    return &kernels_[known->second];
  if (call.write == Write::kAdd) return &kernels_.front();  // Such a call cannot be repeated.
  return &kernels_[fastest_[shape] = Fastest(call)];
}

void GroupedChoice::DropThoseThatFailTheTrial() {
  device_.Synchronize();
  std::string failures;
  std::erase_if(kernels_, [&](const NamedGroupedKernel& named) {
    try {
      CompareGroupedMatMuls(
          device_, [&](const GroupedCall& call) { RunGrouped(device_, named.kernel, call); },
          plain_);
      return false;
    } catch (const Error& error) {
      Check(cudaStreamSynchronize(device_.Stream()),
            "a trial of CUTLASS, which cuda.grouped_kernel narrows and cuda.cutlass=false skips");
      failures += fmt::format("{}{}: {}", failures.empty() ? "" : "; ", named.name, error.what());
      return true;
    }
  });
  if (failures.empty()) return;
  Warn("{}: {}",
       kernels_.empty() ? "experts run one by one in cuBLASLt, which is slower"
                        : "some grouped kernels are left out",
       failures);
}

// The kernels take turns, so that a rising clock favours none, and each is judged by its best.
size_t GroupedChoice::Fastest(const GroupedCall& call) const {
  constexpr size_t kRounds = 3;
  const std::unique_ptr<Timeline> timeline = NewEventTimeline(device_);
  timeline->Mark();
  for (size_t turn = 0; turn < kRounds * kernels_.size(); ++turn) {
    RunGrouped(device_, kernels_[turn % kernels_.size()].kernel, call);
    timeline->Mark();
  }
  const std::vector<double> seconds = timeline->Intervals();
  return (std::ranges::min_element(seconds) - seconds.begin()) % kernels_.size();
}

}  // namespace starmoe::cuda
