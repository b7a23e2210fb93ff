#include "routing/geometry/information.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace starmoe {

void ExpertsByLabel::Add(std::span<const float> mask, std::span<const int32_t> labels) {
  experts_ = mask.size() / labels.size();
  for (size_t t = 0; t < labels.size(); ++t) {
    const std::span<const float> row = mask.subspan(t * experts_, experts_);
    const double selected = std::accumulate(row.begin(), row.end(), 0.0);
    if (selected == 0) continue;
    std::vector<double>& weights = weights_.try_emplace(labels[t], experts_).first->second;
    for (size_t e = 0; e < experts_; ++e) weights[e] += row[e] / selected;
    ++total_;
  }
}

double ExpertsByLabel::MutualInformation() const {
  const std::vector<double> shares = ExpertShares();
  double information = 0;
  for (const auto& [label, weights] : weights_) {
    const double of_label = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t e = 0; e < experts_; ++e) {
      if (weights[e] == 0) continue;
      information += weights[e] / total_ * std::log(weights[e] / of_label / shares[e]);
    }
  }
  return std::max(0.0, information);
}

std::vector<double> ExpertsByLabel::ExpertShares() const {
  std::vector<double> shares(experts_);
  for (const auto& [label, weights] : weights_) {
    for (size_t e = 0; e < experts_; ++e) shares[e] += weights[e] / total_;
  }
  return shares;
}

}  // namespace starmoe
