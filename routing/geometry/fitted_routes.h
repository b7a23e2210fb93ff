#pragma once

#include "routing/geometry/routed_tokens.h"
#include "routing/geometry/sampling.h"

namespace starmoe::geometry {

// Which of the fitted sources' tokens each expert has.
struct FittedRoutes {
  struct Members {
    std::vector<int64_t> tokens;  // Ascending.
    std::vector<double> weights;  // Each token's gates, scaled to a sum of 1.
  };

  std::vector<Members> members;
  std::vector<double> load;  // Each expert's share of the selections.
  int64_t tokens = 0;

  static FittedRoutes Actual(const RoutedTokens& routed, const SourceSplit& split);

  // The null model: the same routes and gates, dealt to those tokens at random.
  static FittedRoutes Shuffled(const RoutedTokens& routed, const SourceSplit& split,
                               const Random& random);

  Experts WithSupport(int64_t least_tokens) const;
};

}  // namespace starmoe::geometry
