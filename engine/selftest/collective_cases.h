#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/selftest/selftest.h"
#include "engine/tensor/device.h"

namespace starmoe {

// Every rank must run every case, in the order of the list.
struct CollectiveCase {
  std::string name;
  std::function<CaseResult(Device&)> check;
};

// Checks each collective, among each kind of peers, against a closed form. One rank has no cases.
std::vector<CollectiveCase> CollectiveCases(const Mesh& mesh);

}  // namespace starmoe
