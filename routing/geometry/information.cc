#include "routing/geometry/information.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/random.h"

namespace starmoe {

void ExpertsByLabel::Add(std::span<const float> mask, std::span<const int32_t> labels,
                         double weight) {
  experts_ = mask.size() / labels.size();
  for (size_t t = 0; t < labels.size(); ++t) {
    const std::span<const float> row = mask.subspan(t * experts_, experts_);
    const double selected = std::accumulate(row.begin(), row.end(), 0.0);
    if (selected == 0) continue;
    std::vector<double>& weights = weights_.try_emplace(labels[t], experts_).first->second;
    for (size_t e = 0; e < experts_; ++e) weights[e] += weight * row[e] / selected;
    total_ += weight;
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

void TokensByLabel::Add(std::span<const int32_t> tokens, std::span<const int32_t> labels) {
  for (size_t t = 0; t < tokens.size(); ++t) ++counts_[tokens[t]][labels[t]];
}

double TokensByLabel::MutualInformation() const {
  std::map<int32_t, double> of_token, of_label;
  double total = 0, information = 0;
  for (const auto& [token, labels] : counts_) {
    for (const auto& [label, count] : labels) {
      of_token[token] += count;
      of_label[label] += count;
      total += count;
    }
  }
  for (const auto& [token, labels] : counts_) {
    for (const auto& [label, count] : labels) {
      information += count / total * std::log(count * total / of_token[token] / of_label[label]);
    }
  }
  return information;
}

double TokensByLabel::HashNull(int64_t experts, int64_t k) const {
  constexpr int kHashes = 100;
  double sum = 0;
  for (int hash = 0; hash < kHashes; ++hash) {
    const Random random(0, "hash_null", hash);
    ExpertsByLabel table;
    for (uint64_t draw = 0; const auto& [token, labels] : counts_) {
      std::vector<float> mask(experts);
      std::fill_n(mask.begin(), k, 1);
      for (int64_t e = experts - 1; e > 0; --e)
        std::swap(mask[e], mask[random.Bits(draw++) % (e + 1)]);
      for (const auto& [label, count] : labels) table.Add(mask, std::span(&label, 1), count);
    }
    sum += table.MutualInformation();
  }
  return sum / kHashes;
}

}  // namespace starmoe
