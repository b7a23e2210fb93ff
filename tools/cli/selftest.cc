#include "engine/selftest/selftest.h"

#include <algorithm>
#include <map>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/comm/team.h"
#include "engine/ops/collectives.h"
#include "engine/selftest/collective_cases.h"
#include "engine/tensor/device_factory.h"
#include "recipes/run/layout.h"
#include "recipes/run/training_check.h"
#include "tools/cli/json_output.h"
#include "tools/cli/ranks.h"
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

// The same on every rank: a failure if any had one, and otherwise the largest error.
CaseResult WorstOfRanks(Device& device, const CaseResult& own) {
  if (device.mesh().ranks == 1) return own;
  CaseResult worst{true, std::ranges::max(GatherFromRanks(device, own.error))};
  const std::string failure = fmt::format("rank {}: {}", device.mesh().rank, own.detail);
  for (const std::string& detail : GatherFromRanks(device, own.passed ? "" : failure)) {
    if (worst.passed && !detail.empty()) worst = {false, worst.error, detail};
  }
  return worst;
}

int RunCases(const SelftestArguments& arguments, Device& device) {
  Tally tally;
  const auto run = [&](const std::string& name, const std::function<CaseResult()>& check) {
    if (name.find(arguments.only) == std::string::npos) return;
    tally.Add(name, WorstOfRanks(device, check()));
  };
  for (const CollectiveCase& collective : CollectiveCases(device.mesh())) {
    run(collective.name, [&] { return collective.check(device); });
  }
  for (const KernelCase& kernel_case : KernelCases()) {
    if (arguments.quick && kernel_case.large) continue;
    run(kernel_case.name, [&] { return RunKernelCase(kernel_case, device.backend()); });
  }
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    run(fmt::format("Training_{}", Name(dtype)), [&] { return CheckTraining(device, dtype); });
  }
  if (tally.empty()) Reject("no case has '{}' in its name", arguments.only);
  tally.Print(device.backend().Description(), arguments.json);
  return tally.passed() ? 0 : 1;
}

}  // namespace

int RunSelftest(const SelftestArguments& arguments) {
  const auto config = ReadSettings<DeviceConfig>(arguments.device);
  const Launch launch = TakeRank(arguments.ranks);
  if (const int64_t ranks = RanksToStart(launch, arguments.ranks, config); ranks > 1) {
    return RunLocalRanks(ranks, OwnArguments());
  }
  Device device(config.NewBackend(launch.local_rank));
  ConfigNode cases{.kind = ConfigNode::Kind::kScalar, .is_string = true};
  cases.text = fmt::format("--only '{}'{}", arguments.only, arguments.quick ? " --quick" : "");
  cases = Nest("cases", cases);
  const Team team{{launch.rank, launch.ranks, launch.ranks % 2 == 0 ? 2 : 1},
                  Path(arguments.folder) / ".starmoe-selftest",
                  cases,
                  Seconds(ParallelConfig().timeout_seconds)};
  return team.Run(device, [&](const Path&) { return RunCases(arguments, device); });
}

}  // namespace starmoe::cli
