#include "recipes/shrink/merging.h"

#include <algorithm>
#include <numeric>

#include "engine/ops/math.h"
#include "routing/geometry/dense.h"

namespace starmoe {
namespace {

using geometry::Matrix;
using geometry::Vector;
using Cluster = std::vector<int64_t>;

// Sums rank the distances as means would.
struct LayerTotals {
  Matrix outputs;  // [D,E]
  Vector chosen;   // [E]
};

Vector AsVector(const Tensor& tensor) {
  const std::vector<float> values = tensor.ToFloats();
  return Eigen::Map<const Eigen::VectorXf>(values.data(), tensor.size()).cast<double>();
}

std::map<int64_t, LayerTotals> Totalled(const Subject& subject) {
  std::map<int64_t, LayerTotals> layers;
  subject.WatchAll([&](auto, int64_t, const Tensor& x, const Routing& routing) {
    const int64_t layer = routing.tokens.layer, experts = routing.scores.cols();
    if (!layers.contains(layer))
      layers[layer] = {Matrix::Zero(x.cols(), experts), Vector::Zero(experts)};
    LayerTotals& totals = layers[layer];
    totals.chosen += AsVector(Sum(routing.selection.mask, 0));
    for (int64_t e = 0; e < experts; ++e) {
      totals.outputs.col(e) += AsVector(Sum(subject.model().RunExpert(layer, e, x), 0));
    }
  });
  return layers;
}

// Joins the two clusters whose members are nearest on average, until `count` are left. They come in
// the order of their first members.
std::vector<Cluster> AverageLinkage(const Matrix& points, size_t count) {
  const int64_t n = points.cols();
  Matrix sums(n, n);  // The distances between two clusters' members, by their first members.
  std::vector<Cluster> clusters;
  for (int64_t a = 0; a < n; ++a) {
    sums.row(a) = (points.colwise() - points.col(a)).colwise().norm();
    clusters.push_back({a});
  }
  while (clusters.size() > count) {
    const auto distance = [&](size_t a, size_t b) {
      return sums(clusters[a][0], clusters[b][0]) /
             static_cast<double>(clusters[a].size() * clusters[b].size());
    };
    size_t first = 0, second = 1;
    for (size_t a = 0; a < clusters.size(); ++a) {
      for (size_t b = a + 1; b < clusters.size(); ++b) {
        if (distance(a, b) < distance(first, second)) std::tie(first, second) = std::pair(a, b);
      }
    }
    Cluster &kept = clusters[first], &joined = clusters[second];
    sums.row(kept[0]) += sums.row(joined[0]);
    sums.col(kept[0]) += sums.col(joined[0]);
    kept.insert(kept.end(), joined.begin(), joined.end());
    std::ranges::sort(kept);
    clusters.erase(clusters.begin() + static_cast<int64_t>(second));
  }
  return clusters;
}

ExpertBlend ByFrequency(const Cluster& experts, const Vector& chosen) {
  const double all = chosen(experts).sum();
  ExpertBlend blend{experts, {}};
  for (const int64_t e : experts) {
    blend.shares.push_back(all > 0 ? chosen[e] / all : 1 / static_cast<double>(experts.size()));
  }
  return blend;
}

}  // namespace

LayerBlends ClusterExperts(const Subject& subject, int64_t keep) {
  const int64_t groups = subject.model().config().moe.router->ExpertGroups();
  LayerBlends blends;
  for (const auto& [layer, totals] : Totalled(subject)) {
    RequireFinite(totals.outputs.allFinite(), layer);
    const int64_t size = totals.outputs.cols() / groups;
    for (int64_t first = 0; first < totals.outputs.cols(); first += size) {
      for (Cluster cluster :
           AverageLinkage(totals.outputs.middleCols(first, size), keep / groups)) {
        for (int64_t& expert : cluster) expert += first;
        blends[layer].push_back(ByFrequency(cluster, totals.chosen));
      }
    }
  }
  return blends;
}

}  // namespace starmoe
