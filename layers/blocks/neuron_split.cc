#include "layers/blocks/neuron_split.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace starmoe {
namespace {

using Rows = std::vector<std::vector<double>>;

constexpr int kMostRounds = 100;

double SquaredDistance(const std::vector<double>& a, const std::vector<double>& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                               [](double x, double y) { return (x - y) * (x - y); });
}

Rows UnitRows(std::span<const float> values, int64_t width) {
  Rows rows;
  for (; !values.empty(); values = values.subspan(width)) {
    std::vector<double>& row = rows.emplace_back(values.begin(), values.begin() + width);
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (double& value : row) value /= std::max(length, 1e-30);
  }
  return rows;
}

// After a random row, each is the row that lies furthest from those so far.
Rows FirstCentres(const Rows& rows, size_t count, const Random& random) {
  Rows centres = {rows[random.Bits(0) % rows.size()]};
  std::vector<double> nearest(rows.size(), HUGE_VAL);
  while (centres.size() < count) {
    for (size_t i = 0; i < rows.size(); ++i) {
      nearest[i] = std::min(nearest[i], SquaredDistance(rows[i], centres.back()));
    }
    centres.push_back(rows[std::ranges::max_element(nearest) - nearest.begin()]);
  }
  return centres;
}

// The closest pairs of row and centre are settled first, until a centre is full.
std::vector<size_t> Assign(const Rows& rows, const Rows& centres) {
  const size_t groups = centres.size();
  std::vector<std::pair<double, size_t>> pairs(rows.size() * groups);
  for (size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = {SquaredDistance(rows[i / groups], centres[i % groups]), i};
  }
  std::ranges::sort(pairs);
  std::vector<size_t> group_of(rows.size(), groups), room(groups, rows.size() / groups);
  for (const auto& [distance, i] : pairs) {
    if (group_of[i / groups] < groups || room[i % groups] == 0) continue;
    group_of[i / groups] = i % groups;
    --room[i % groups];
  }
  return group_of;
}

Rows Means(const Rows& rows, const std::vector<size_t>& group_of, size_t groups) {
  Rows means(groups, std::vector<double>(rows[0].size()));
  const double share = static_cast<double>(groups) / static_cast<double>(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t d = 0; d < rows[i].size(); ++d) means[group_of[i]][d] += share * rows[i][d];
  }
  return means;
}

}  // namespace

std::vector<int64_t> GroupNeurons(std::span<const float> up, int64_t width, int64_t groups,
                                  const Random& random) {
  const Rows rows = UnitRows(up, width);
  std::vector<size_t> group_of = Assign(rows, FirstCentres(rows, groups, random));
  for (int round = 0; round < kMostRounds; ++round) {
    const std::vector<size_t> next = Assign(rows, Means(rows, group_of, groups));
    if (next == std::exchange(group_of, next)) break;
  }
  std::vector<int64_t> neurons(rows.size());
  std::iota(neurons.begin(), neurons.end(), 0);
  std::ranges::stable_sort(neurons, {}, [&](int64_t neuron) { return group_of[neuron]; });
  return neurons;
}

}  // namespace starmoe
