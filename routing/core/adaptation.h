#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "engine/tensor/snapshot.h"
#include "routing/core/router.h"

namespace starmoe {

// The settings of test-time adaptation. A rate of 0 stands for none.
struct Adaptation {
  double rate = 0;
  int64_t seed = 0;  // Shuffles the test data, as batches sorted by class would leak labels.
};

// docs/results.md says how this rate was chosen.
inline constexpr double kDefaultAdaptationRate = 0.002;

// All the tensors that routers may write as they adapt.
inline std::vector<Tensor> AdaptedState(const std::map<int64_t, Router*>& routers) {
  std::vector<Tensor> state;
  for (const auto& [layer, router] : routers) {
    std::ranges::copy(router->AdaptedState(), std::back_inserter(state));
  }
  return state;
}

}  // namespace starmoe
