#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

// Indices from the highest score to the lowest.
std::vector<int64_t> Ranking(std::vector<double> scores) {
  for (double& score : scores) score = std::isnan(score) ? -kInfinity : score;
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  return order;
}

class Routing final : public RoutingKernels {
  void TopK(View scores, int64_t k, View mask) override {
    for (int64_t t = 0; t < scores.rows; ++t) {
      const std::vector<int64_t> order = Ranking(RowOf(scores, t));
      for (int64_t rank = 0; rank < scores.cols; ++rank) Set(mask, t, order[rank], rank < k);
    }
  }

  void TopKOfColumns(View scores, int64_t k, View mask) override {
    for (int64_t e = 0; e < scores.cols; ++e) {
      std::vector<double> column(scores.rows);
      for (int64_t t = 0; t < scores.rows; ++t) column[t] = Get(scores, t, e);
      const std::vector<int64_t> order = Ranking(column);
      for (int64_t rank = 0; rank < scores.rows; ++rank) Set(mask, order[rank], e, rank < k);
    }
  }

  void RankColumns(View scores, View order, View rank) override {
    for (int64_t t = 0; t < scores.rows; ++t) {
      for (int64_t j = 0; const int64_t e : Ranking(RowOf(scores, t))) {
        Index(order, t, j) = e;
        Index(rank, t, e) = j++;
      }
    }
  }

  void GatherColumns(View x, View index, View y) override {
    Define(y, [&](int64_t t, int64_t j) { return Get(x, t, Index(index, t, j)); });
  }

  void CountAbove(View positions, View counts) override {
    Define(counts, [&](int64_t e, int64_t j) {
      return Sum(positions.rows, [&](int64_t t) {
        const double excess = Get(positions, t, e) - static_cast<double>(j);
        return excess > 0 ? std::min(excess, 1.0) : 0;
      });
    });
  }

  void BuildPlan(View mask, const PlanViews& plan) override {
    Define(plan.token_of_row, [](int64_t, int64_t) { return -1; });
    Define(plan.row_of, [](int64_t, int64_t) { return -1; });
    int32_t row = 0;
    for (int64_t e = 0; e < mask.cols; ++e) {
      Index(plan.offsets, 0, e) = row;
      for (int64_t t = 0; t < mask.rows; ++t) {
        if (Get(mask, t, e) == 0) continue;
        Index(plan.token_of_row, 0, row) = t;
        Index(plan.row_of, t, e) = row++;
      }
    }
    Index(plan.offsets, 0, mask.cols) = row;
  }

  void Dispatch(View x, View row_of, View y) override {
    for (int64_t t = 0; t < row_of.rows; ++t) {
      for (int64_t e = 0; e < row_of.cols; ++e) {
        if (Index(row_of, t, e) == -1) continue;
        Define(y.Rows(Index(row_of, t, e), 1), [&](int64_t, int64_t d) { return Get(x, t, d); });
      }
    }
  }

  void GatherRows(View x, View index, View y, View used_rows) override {
    Define(y.Rows(0, RowsInUse(y.rows, used_rows)), [&](int64_t i, int64_t d) {
      return Index(index, 0, i) == -1 ? 0 : Get(x, Index(index, 0, i), d);
    });
  }

  void ScatterAddRows(View x, View index, View y) override {
    const auto arriving = [&](int64_t row, int64_t d) {
      return Sum(x.rows, [&](int64_t i) { return Index(index, 0, i) == row ? Get(x, i, d) : 0; });
    };
    Define(y, arriving, Write::kAdd);
  }

  void Combine(View x, View row_of, View weights, View y, Write write) override {
    const auto mixture = [&](int64_t t, int64_t d) {
      return Sum(row_of.cols, [&](int64_t e) {
        const int64_t row = Index(row_of, t, e);
        return row == -1 ? 0 : (weights ? Get(weights, t, e) : 1) * Get(x, row, d);
      });
    };
    Define(y, mixture, write);
  }

  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    for (int64_t t = 0; t < row_of.rows; ++t) {
      for (int64_t e = 0; e < row_of.cols; ++e) {
        const int64_t row = Index(row_of, t, e);
        Set(d_weights, t, e, row == -1 ? 0 : Dot(d_y, t, x, row));
        if (row == -1) continue;
        for (int64_t d = 0; d < x.cols; ++d) Set(d_x, row, d, Get(weights, t, e) * Get(d_y, t, d));
      }
    }
  }
};

}  // namespace

std::unique_ptr<RoutingKernels> NewRoutingKernels() { return std::make_unique<Routing>(); }

}  // namespace starmoe::reference
