#pragma once

#include <map>
#include <utility>
#include <vector>

#include "routing/core/router.h"

namespace starmoe {

// Test-time adaptation. A rate of 0 stands for none.
struct Adaptation {
  double rate = 0;
  int64_t seed = 0;  // Of the order of the test data: batches sorted by class would leak labels.
};

// docs/results.md says how this was chosen.
inline constexpr double kDefaultAdaptationRate = 0.002;

// Keeps what routers may adapt, to put it back.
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
