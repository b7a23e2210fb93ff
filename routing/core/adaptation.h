#pragma once

#include <map>
#include <utility>
#include <vector>

#include "routing/core/router.h"

namespace starmoe {

// The settings of test-time adaptation. A rate of 0 stands for none.
struct Adaptation {
  double rate = 0;
  int64_t seed = 0;  // Shuffles the test data, as batches sorted by class would leak labels.
};

// docs/results.md says how this rate was chosen.
inline constexpr double kDefaultAdaptationRate = 0.002;

// A copy of the state that routers may adapt, from which it can be restored.
class RouterSnapshot {
 public:
  explicit RouterSnapshot(const std::map<int64_t, Router*>& routers) {
    for (const auto& [layer, router] : routers) {
      for (const Tensor& state : router->AdaptedState()) {
        copies_.emplace_back(state, state.EmptyLike()).second.Assign(state);
      }
    }
  }

  bool empty() const { return copies_.empty(); }

  void Restore() const {
    for (const auto& [state, copy] : copies_) state.Assign(copy);
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

}  // namespace starmoe
