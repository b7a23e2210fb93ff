#include "engine/selftest/selftest.h"

#include <algorithm>
#include <map>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/tensor/device_factory.h"
#include "recipes/run/training_check.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {
namespace {

class Tally {
 public:
  // Failures are told at once, in case the next case takes the device down.
  void Add(const std::string& name, const CaseResult& result) {
    Group& group = groups_[name.substr(0, name.find('_'))];
    ++(result.passed ? group.passed : group.failed);
    group.worst = std::max(group.worst, result.error);
    ++(result.passed ? passed_ : failed_);
    if (result.passed) return;
    failures_[name] = result.detail;
    Inform("FAILED {}: {}", name, result.detail);
  }

  void Print(const std::string& device, bool json) const {
    if (json) {
      return PrintJson(
          {{"device", device}, {"passed", passed_}, {"failed", failed_}, {"failures", failures_}});
    }
    fmt::print("{}\n{:22}{:>7}{:>7}  worst error / tolerance\n", device, "", "passed", "failed");
    for (const auto& [name, group] : groups_) {
      fmt::print("{:22}{:7}{:7}  {:.2f}\n", name, group.passed, group.failed, group.worst);
    }
    fmt::print("{} passed, {} failed\n", passed_, failed_);
  }

  bool empty() const { return groups_.empty(); }
  bool passed() const { return failed_ == 0; }

 private:
  struct Group {
    int passed = 0, failed = 0;
    double worst = 0;
  };

  std::map<std::string, Group> groups_;
  std::map<std::string, std::string> failures_;
  int passed_ = 0, failed_ = 0;
};

}  // namespace

int RunSelftest(const SelftestArguments& arguments) {
  Device device(ReadSettings<DeviceConfig>(arguments.device).NewBackend());
  const auto wanted = [&](const std::string& name) {
    return name.find(arguments.only) != std::string::npos;
  };
  Tally tally;
  for (const KernelCase& kernel_case : KernelCases()) {
    if (!wanted(kernel_case.name) || (arguments.quick && kernel_case.large)) continue;
    tally.Add(kernel_case.name, RunKernelCase(kernel_case, device.backend()));
  }
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const std::string name = fmt::format("Training_{}", Name(dtype));
    if (wanted(name)) tally.Add(name, CheckTraining(device, dtype));
  }
  if (tally.empty()) Reject("no case has '{}' in its name", arguments.only);
  tally.Print(device.backend().Description(), arguments.json);
  return tally.passed() ? 0 : 1;
}

}  // namespace starmoe::cli
