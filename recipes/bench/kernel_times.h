#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/backend/watched.h"

namespace starmoe {

// The cost of some of a kernel's calls in one step.
struct KernelCost {
  double calls = 0, seconds = 0, flops = 0, bytes = 0;

  void Add(const KernelCost& other);
};

struct ShapeTime : KernelCost {
  std::string shape;  // "NT 2048x768x256"; see KernelCall::sizes.
  DType dtype;
  std::string implementation;
};

struct KernelTime : KernelCost {
  std::string name;
  std::vector<ShapeTime> shapes;  // The slowest comes first.
};

struct Profile {
  std::vector<KernelTime> kernels;  // The slowest comes first.
  double step_seconds;              // This includes the gaps between kernels.
};

// Times each kernel by the device's own clock, so that the host runs ahead as it does in training.
class KernelTimer final : public KernelWatcher {
 public:
  // Runs a step to learn what share of their rows the experts' kernels use. The counts are on the
  // device, and reading them waits for it, so this step is not timed.
  void CountRows(Backend& backend, const std::function<void()>& step);

  Profile Time(Backend& backend, int64_t steps, const std::function<void()>& step);

  void Begin(const KernelCall& call) override;
  void End(const KernelCall& call, const char* implementation) override;

 private:
  struct Rows {
    int64_t used = 0, all = 0;
  };
  struct FinishedCall {
    KernelCall call;
    const char* implementation;
  };

  double ShareOfRowsUsed(const KernelCall& call) const;

  Backend* counting_on_ = nullptr;
  std::map<std::string, Rows> rows_;  // The key is the kernel's name.
  std::unique_ptr<Timeline> timeline_;
  std::vector<FinishedCall> calls_;
};

}  // namespace starmoe
