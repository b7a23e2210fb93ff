#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace starmoe {

// The joint distribution of a token's expert and a label of the token.
class ExpertsByLabel {
 public:
  // Adds mask[T,E] and labels[T]. A token spreads a weight of 1 over its experts, if it has any.
  void Add(std::span<const float> mask, std::span<const int32_t> labels);

  double MutualInformation() const;  // In nats.
  std::vector<double> ExpertShares() const;

 private:
  std::map<int32_t, std::vector<double>> weights_;  // By label, each expert's weight.
  size_t experts_ = 0;
  double total_ = 0;
};

}  // namespace starmoe
