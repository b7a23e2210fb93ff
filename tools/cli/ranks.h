#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/comm/launch.h"
#include "engine/tensor/device_factory.h"

namespace starmoe::cli {

// This process's place under a launcher, which --ranks must not contradict. All but rank 0 fall
// silent, except for errors.
Launch TakeRank(std::optional<int64_t> asked);

// Above 1 if this process should start ranks instead of working itself.
int64_t RanksToStart(const Launch& launch, std::optional<int64_t> asked,
                     const DeviceConfig& device);

// The command line, without the program.
std::vector<std::string> OwnArguments();

}  // namespace starmoe::cli
