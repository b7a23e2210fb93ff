#include "routing/geometry/routed_tokens.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace starmoe::geometry {

Route Route::Of(std::span<const float> scores, std::span<const float> mask,
                std::span<const float> gates) {
  Route route;
  for (int32_t e = 0; e < std::ssize(mask); ++e) {
    if (mask[e] != 0) route.experts.push_back(e);
  }
  std::ranges::stable_sort(route.experts, std::greater(), [&](int32_t e) { return scores[e]; });
  for (const int32_t e : route.experts) route.gates.push_back(gates[e]);
  return route;
}

void RoutedTokens::Reserve(int64_t tokens) {
  inputs.reserve(tokens * width);
  scores.reserve(tokens * experts);
}

void RoutedTokens::Add(int64_t source, std::span<const float> input,
                       std::span<const float> token_scores, Route route) {
  inputs.insert(inputs.end(), input.begin(), input.end());
  scores.insert(scores.end(), token_scores.begin(), token_scores.end());
  routes.push_back(std::move(route));
  sources.push_back(source);
}

// A score may be minus infinity, as for an expert that is masked out.
bool RoutedTokens::IsFinite() const {
  const auto finite = [](double value) { return std::isfinite(value); };
  return std::ranges::all_of(inputs, finite) &&
         std::ranges::none_of(scores, [](float score) { return std::isnan(score); }) &&
         std::ranges::all_of(
             routes, [&](const Route& route) { return std::ranges::all_of(route.gates, finite); });
}

}  // namespace starmoe::geometry
