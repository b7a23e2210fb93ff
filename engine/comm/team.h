#pragma once

#include <functional>

#include "engine/comm/rendezvous.h"
#include "engine/comm/watchdog.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Processes that work as one, and fail as one.
struct Team {
  Mesh mesh;
  Path folder;  // Every rank must see it. Rank 0 makes it, and it stays only if a rank dies.
  ConfigNode settings;  // Every rank must have the same.
  Seconds timeout;

  // What the work is given. A lone rank has neither.
  struct Context {
    Path shared_folder;  // Where ranks can pass files to each other.
    Watchdog* watchdog = nullptr;
  };

  // Connects the device to the other ranks' and returns what the work does. If any rank throws from
  // there on, every process says why and exits. A lone rank simply does the work.
  int Run(Device& device, const std::function<int(const Context&)>& work) const;
};

}  // namespace starmoe
