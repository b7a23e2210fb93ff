#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace starmoe::geometry {

using Experts = std::vector<int32_t>;

// A token's experts by falling score, with the lower index first among equals.
struct Route {
  Experts experts;
  std::vector<double> gates;

  // Builds a route from one token's rows of [T,E] tensors.
  static Route Of(std::span<const float> scores, std::span<const float> mask,
                  std::span<const float> gates);
};

// What one layer's router saw and did. T tokens, D width, E experts.
struct RoutedTokens {
  int64_t width, experts;
  std::vector<float> inputs;  // [T,D]
  std::vector<float> scores;  // [T,E]
  std::vector<Route> routes;
  std::vector<int64_t> sources;

  void Reserve(int64_t tokens);
  void Add(int64_t source, std::span<const float> input, std::span<const float> token_scores,
           Route route);

  int64_t count() const { return std::ssize(routes); }
  std::span<const float> Input(int64_t t) const {
    return std::span(inputs).subspan(t * width, width);
  }
  std::span<const float> Scores(int64_t t) const {
    return std::span(scores).subspan(t * experts, experts);
  }

  bool IsFinite() const;
};

}  // namespace starmoe::geometry
