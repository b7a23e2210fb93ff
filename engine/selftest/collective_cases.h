#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/selftest/selftest.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Every rank must run each, in this order.
struct CollectiveCase {
  std::string name;
  std::function<CaseResult(Device&)> check;
};

// Each collective among each kind of peers, against its closed form. None for a lone rank.
std::vector<CollectiveCase> CollectiveCases(const Mesh& mesh);

}  // namespace starmoe
