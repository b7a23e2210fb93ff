#include "routing/geometry/expert_scores.h"

#include <algorithm>
#include <numeric>

#include "routing/geometry/clouds.h"

namespace starmoe::geometry {
namespace {

// For each expert, the tokens that it is sent.
std::vector<std::vector<int64_t>> TokensOf(std::span<const Route> routes, int64_t experts) {
  std::vector<std::vector<int64_t>> sent(experts);
  for (int64_t t = 0; t < std::ssize(routes); ++t) {
    for (const int32_t expert : routes[t].experts) sent[expert].push_back(t);
  }
  return sent;
}

// Gives the chosen tokens as the columns of a matrix.
Eigen::MatrixXf Gather(std::span<const float> inputs, int64_t width,
                       const std::vector<int64_t>& tokens) {
  const Eigen::Map<const Eigen::MatrixXf> all(inputs.data(), width, std::ssize(inputs) / width);
  return all(Eigen::indexing::all, tokens);
}

}  // namespace

void ExpertActivity::Add(std::span<const float> inputs, std::span<const Route> routes,
                         const ExpertFunction& run_expert) {
  if (routes.empty()) return;
  const int64_t width = std::ssize(inputs) / std::ssize(routes);
  const auto sent = TokensOf(routes, std::ssize(totals_));
  for (int32_t e = 0; e < std::ssize(totals_); ++e) {
    if (sent[e].empty()) continue;
    const Eigen::MatrixXf own = Gather(inputs, width, sent[e]);
    const std::vector<float> values = run_expert(e, std::span(own.data(), own.size()));
    const Eigen::Map<const Eigen::MatrixXf> outputs(values.data(), width, own.cols());
    Total& total = totals_[e];
    for (int64_t i = 0; i < own.cols(); ++i) {
      const auto& [experts, gates] = routes[sent[e][i]];
      const double gate = gates[std::ranges::find(experts, e) - experts.begin()];
      const double all_gates = std::reduce(gates.begin(), gates.end());
      const double norm = outputs.col(i).cast<double>().norm();
      total.tokens += 1;
      total.gates += gate;
      total.norms += norm;
      if (all_gates != 0) total.weighted_norms += gate / all_gates * norm;
    }
  }
}

ExpertScores ExpertActivity::Scores() const {
  ExpertScores scores;
  for (const Total& total : totals_) {
    scores["frequency"].push_back(total.tokens);
    scores["gate_mass"].push_back(total.gates);
    scores["activation_norm"].push_back(total.norms);
    scores["reap"].push_back(total.weighted_norms / std::max(total.tokens, 1.0));
  }
  return scores;
}

std::vector<double> OverlapScores(const RoutedTokens& routed, int64_t rank) {
  const auto sent = TokensOf(routed.routes, routed.experts);
  Clouds clouds;
  for (int32_t e = 0; e < routed.experts; ++e) {
    clouds.load.push_back(static_cast<double>(sent[e].size()));
    if (std::ssize(sent[e]) > rank) clouds.experts.push_back(e);
  }
  clouds.make = [&](int32_t e) {
    return Cloud{Gather(routed.inputs, routed.width, sent[e]),
                 Vector::Constant(std::ssize(sent[e]), 1 / clouds.load[e])};
  };
  std::vector<Matrix> bases(routed.experts);
  clouds.Visit([&](int32_t e, const Cloud& cloud) {
    bases[e] = PrincipalBasis(cloud.Moment(cloud.Mean()), rank).value_or(Matrix());
  });

  std::vector<double> scores(routed.experts);
  for (int64_t a = 0; a < routed.experts; ++a) {
    if (bases[a].size() == 0) continue;
    scores[a] = 1;
    for (int64_t b = 0; b < a; ++b) {
      if (bases[b].size() == 0) continue;
      const double outside =
          1 - (bases[a].transpose() * bases[b]).squaredNorm() / static_cast<double>(rank);
      scores[a] = std::min(scores[a], outside);
      scores[b] = std::min(scores[b], outside);
    }
  }
  return scores;
}

std::vector<double> RandomScores(int64_t experts, int64_t layer, uint64_t seed) {
  const Random random(seed, "expert scores", layer);
  std::vector<double> scores(experts);
  for (int64_t e = 0; e < experts; ++e) scores[e] = random.Uniform(e);
  return scores;
}

}  // namespace starmoe::geometry
