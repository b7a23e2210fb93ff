#pragma once

#include <optional>
#include <span>

#include "engine/base/random.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe::geometry {

// Draws experts that are about as busy as given ones, so that a comparison does not just measure
// which experts are popular.
class Controls {
 public:
  // `load` is each expert's share of the selections; only the `eligible` are ever drawn.
  Controls(Experts eligible, const std::vector<double>& load, const Random& random);

  const Experts& eligible() const { return eligible_; }
  bool AreEligible(std::span<const int32_t> experts) const;

  // Draws another set of experts, each standing in for the one at its place in `replaced`. It has
  // none of the `avoided` or, if that leaves too few, none of the `reserved`; failing both, there
  // is no result. The same `draw` for a longer list only adds to the end, unless the pool changes.
  std::optional<Experts> Draw(std::span<const int32_t> replaced, std::span<const int32_t> avoided,
                              std::span<const int32_t> reserved, uint64_t draw) const;

 private:
  Experts eligible_;              // Ascending.
  std::vector<Experts> nearest_;  // Each expert's eligible peers, by distance in log load.
  Random random_;
};

}  // namespace starmoe::geometry
