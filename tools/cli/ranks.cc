#include "tools/cli/ranks.h"

#include <fcntl.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe::cli {

Launch TakeRank(std::optional<int64_t> asked) {
  Launch launch = Launch::FromEnvironment();
  if (launch.ranks > 1 && asked.value_or(launch.ranks) != launch.ranks) {
    Reject("--ranks is {}, but a launcher has started {} ({}); leave --ranks out",
           asked.value_or(0), launch.ranks, launch.source);
  }
  if (launch.rank > 0) {
    MuteMessages(true);
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere < 0 || dup2(nowhere, STDOUT_FILENO) < 0) FailOnFile("open", "/dev/null");
    close(nowhere);
  }
  return launch;
}

int64_t RanksToStart(const Launch& launch, std::optional<int64_t> asked,
                     const DeviceConfig& device) {
  if (launch.ranks > 1) return 1;
  if (asked) return *asked;
  return launch.source.empty() ? device.DefaultRanks() : 1;
}

}  // namespace starmoe::cli
