#include "recipes/bench/kernel_times.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace starmoe {

void KernelTimer::Begin(const KernelCall& call) {
  if (backend_ == nullptr) return;
  int32_t rows = 1;
  if (call.used_rows) backend_->Download(call.used_rows.data, &rows, sizeof(rows));
  running_ = &totals_[call.name];
  running_->calls += 1;
  running_->flops += call.flops * rows;
  backend_->Synchronize();
  began_ = std::chrono::steady_clock::now();
}

void KernelTimer::End() {
  if (backend_ == nullptr) return;
  backend_->Synchronize();
  running_->seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
}

std::vector<KernelTime> KernelTimer::Stop(int64_t steps) {
  backend_ = nullptr;
  const auto count = static_cast<double>(steps);
  std::vector<KernelTime> times;
  for (const auto& [name, total] : std::exchange(totals_, {})) {
    times.push_back({name, total.calls / count, total.seconds / count, total.flops / count});
  }
  std::ranges::sort(times, std::greater(), &KernelTime::seconds);
  return times;
}

}  // namespace starmoe
