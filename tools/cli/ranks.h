#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/comm/launch.h"
#include "engine/tensor/device_factory.h"

namespace starmoe::cli {

// Returns this process's rank under a launcher, which --ranks must not contradict. All ranks but
// rank 0 then print only errors.
Launch TakeRank(std::optional<int64_t> asked);

// Returns the number of ranks to start. If it is 1, this process does the work itself.
int64_t RanksToStart(const Launch& launch, std::optional<int64_t> asked,
                     const DeviceConfig& device);

// Returns this process's command line, without the program's name.
inline const std::vector<std::string>& OwnArguments() { return OwnCommand::Get().arguments; }

}  // namespace starmoe::cli
