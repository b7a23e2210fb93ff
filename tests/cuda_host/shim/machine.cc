#include "tests/cuda_host/shim/machine.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "tests/cuda_host/shim/finding.h"

namespace starmoe::cuda_host {

ThreadOrder ThreadOrderOfEnvironment() {
  const char* value = std::getenv("STARMOE_THREAD_ORDER");
  const std::string_view name = value == nullptr ? "forward" : value;
  Require(name == "forward" || name == "reverse",
          "STARMOE_THREAD_ORDER is '{}', but must be forward or reverse", name);
  return name == "forward" ? ThreadOrder::kForward : ThreadOrder::kReverse;
}

PlantedFault PlantedFaultOfEnvironment() {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"", "zeroed_gradients", "negated_gradients", "overwritten_gradients", "lost_rank",
       "dead_rank", "cutlass_crash"});
  const char* value = std::getenv("STARMOE_PLANTED_FAULT");
  const std::string_view name = value == nullptr ? "" : value;
  const auto found = std::ranges::find(kNames, name);
  Require(found != kNames.end(), "STARMOE_PLANTED_FAULT is '{}', which is no fault's name", name);
  return static_cast<PlantedFault>(found - kNames.begin());
}

Machine& TheMachine() {
  static Machine machine;
  return machine;
}

}  // namespace starmoe::cuda_host
