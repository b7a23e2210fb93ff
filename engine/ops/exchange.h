#pragma once

#include <memory>

#include "engine/ops/dispatch.h"

namespace starmoe {

// Carries a plan's rows to the ranks that hold their experts, and back. Shares may be uneven or
// empty, and nothing is dropped. Where one rank holds every expert, rows stay as they are.
class Exchange {
 public:
  Exchange() = default;

  // With expert parallelism this is a collective, and the layer's one wait for the device.
  explicit Exchange(const Plan& plan);

  // The groups of the rows that arrive here: by this rank's experts, and then by sender.
  const Plan& arrivals() const { return arrivals_; }

  // The backward pass of each is the other.
  Tensor Send(Tensor rows) const;
  Tensor Return(Tensor rows) const;

 private:
  struct Routes;

  Plan arrivals_;
  std::shared_ptr<const Routes> routes_;  // Null if nothing travels.
};

}  // namespace starmoe
