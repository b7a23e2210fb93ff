#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "engine/backend/watched.h"

namespace starmoe {

// For one step.
struct KernelTime {
  std::string name;
  double calls = 0, seconds = 0, flops = 0;
};

// Waits for the device around each kernel, which slows a GPU's short kernels, so it starts idle.
class KernelTimer final : public KernelWatcher {
 public:
  void Start(Backend& backend) { backend_ = &backend; }

  // The slowest first.
  std::vector<KernelTime> Stop(int64_t steps);

  void Begin(const KernelCall& call) override;
  void End() override;

 private:
  Backend* backend_ = nullptr;
  std::map<std::string, KernelTime> totals_;
  KernelTime* running_ = nullptr;
  std::chrono::steady_clock::time_point began_;
};

}  // namespace starmoe
