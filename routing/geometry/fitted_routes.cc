#include "routing/geometry/fitted_routes.h"

#include <algorithm>
#include <numeric>

namespace starmoe::geometry {
namespace {

std::vector<int64_t> FittedTokens(const RoutedTokens& routed, const SourceSplit& split) {
  std::vector<int64_t> tokens;
  for (int64_t t = 0; t < routed.count(); ++t) {
    if (split.PlaceOf(routed.sources[t]) < 0) tokens.push_back(t);
  }
  return tokens;
}

// tokens[i] gets the route of donors[i].
FittedRoutes Deal(const RoutedTokens& routed, const std::vector<int64_t>& tokens,
                  const std::vector<int64_t>& donors) {
  FittedRoutes fitted{std::vector<FittedRoutes::Members>(routed.experts), {}, std::ssize(tokens)};
  double selections = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const auto& [experts, gates] = routed.routes[donors[i]];
    const double total = std::accumulate(gates.begin(), gates.end(), 0.0);
    const auto size = static_cast<double>(experts.size());
    const bool are_shares = total > 0 && std::ranges::min(gates) >= 0;
    for (size_t j = 0; j < experts.size(); ++j) {
      fitted.members[experts[j]].tokens.push_back(tokens[i]);
      fitted.members[experts[j]].weights.push_back(are_shares ? gates[j] / total : 1 / size);
    }
    selections += size;
  }
  for (const FittedRoutes::Members& own : fitted.members) {
    fitted.load.push_back(static_cast<double>(own.tokens.size()) / std::max(1.0, selections));
  }
  return fitted;
}

}  // namespace

FittedRoutes FittedRoutes::Actual(const RoutedTokens& routed, const SourceSplit& split) {
  const std::vector<int64_t> tokens = FittedTokens(routed, split);
  return Deal(routed, tokens, tokens);
}

FittedRoutes FittedRoutes::Shuffled(const RoutedTokens& routed, const SourceSplit& split,
                                    const Random& random) {
  const std::vector<int64_t> tokens = FittedTokens(routed, split);
  std::vector<int64_t> donors;
  for (const int32_t i : RandomOrder(std::ssize(tokens), random)) donors.push_back(tokens[i]);
  return Deal(routed, tokens, donors);
}

Experts FittedRoutes::WithSupport(int64_t least_tokens) const {
  Experts experts;
  for (int32_t e = 0; e < std::ssize(members); ++e) {
    const auto& [own, weights] = members[e];
    if (std::ssize(own) >= least_tokens && std::ranges::max(weights) > 0) experts.push_back(e);
  }
  return experts;
}

}  // namespace starmoe::geometry
