#pragma once

// How much each expert of a layer is worth. By every score, pruning keeps the highest.

#include <map>
#include <string>

#include "routing/geometry/layer_probes.h"

namespace starmoe::geometry {

// For each score's name, a value for each expert.
using ExpertScores = std::map<std::string, std::vector<double>>;

// Totals what the experts of one layer do for the tokens that they are sent.
class ExpertActivity {
 public:
  explicit ExpertActivity(int64_t experts) : totals_(experts) {}

  // Takes inputs[T,D] and their T routes.
  void Add(std::span<const float> inputs, std::span<const Route> routes,
           const ExpertFunction& run_expert);

  // Gives frequency, gate_mass, activation_norm and reap.
  ExpertScores Scores() const;

 private:
  struct Total {
    double tokens = 0, gates = 0, norms = 0, weighted_norms = 0;
  };

  std::vector<Total> totals_;
};

// The share of each expert's input subspace that lies outside that of the most similar other
// expert. An expert whose tokens do not reach the rank gets 0.
std::vector<double> OverlapScores(const RoutedTokens& routed, int64_t rank);

std::vector<double> RandomScores(int64_t experts, int64_t layer, uint64_t seed);

}  // namespace starmoe::geometry
