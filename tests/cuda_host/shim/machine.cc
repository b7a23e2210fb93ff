#include "tests/cuda_host/shim/machine.h"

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

Machine& TheMachine() {
  static Machine machine;
  return machine;
}

}  // namespace starmoe::cuda_host
