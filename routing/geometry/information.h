#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace starmoe {

// The joint distribution of a token's expert and a label of the token.
class ExpertsByLabel {
 public:
  // Adds mask[T,E] and labels[T]. A token spreads its weight over its experts, if it has any.
  void Add(std::span<const float> mask, std::span<const int32_t> labels, double weight = 1);

  double MutualInformation() const;  // In nats.
  std::vector<double> ExpertShares() const;

 private:
  std::map<int32_t, std::vector<double>> weights_;  // By label, each expert's weight.
  size_t experts_ = 0;
  double total_ = 0;
};

// The joint distribution of a token and its label, which says what a router could learn of the
// label without looking at any context.
class TokensByLabel {
 public:
  void Add(std::span<const int32_t> tokens, std::span<const int32_t> labels);

  double MutualInformation() const;  // In nats. No routing by the token alone has more.

  // The mean information of routers that give each token k of the experts at random.
  double HashNull(int64_t experts, int64_t k) const;

 private:
  std::map<int32_t, std::map<int32_t, double>> counts_;  // [token][label]
};

}  // namespace starmoe
