#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "engine/base/error.h"
#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/routing.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/top_k-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void CombineToken(View x, const int32_t* row_of, const float* weights, int64_t experts, T* y,
                  Write write, float* sum) {
  if (write == Write::kAdd) {
    ScaleRow(y, 1, sum, x.cols);
  } else {
    std::fill_n(sum, x.cols, 0.0F);
  }
  for (int64_t e = 0; e < experts; ++e) {
    if (row_of[e] < 0) continue;
    AddScaledRow(x.Row<T>(row_of[e]), weights != nullptr ? weights[e] : 1, sum, x.cols);
  }
  ScaleRow(sum, 1, y, x.cols);
}

template <typename T>
void CombineTokenBackward(View x, const int32_t* row_of, const float* weights, int64_t experts,
                          const T* d_y, View d_x, float* d_weights) {
  for (int64_t e = 0; e < experts; ++e) {
    d_weights[e] = 0;
    if (row_of[e] < 0) continue;
    d_weights[e] = Dot(x.Row<T>(row_of[e]), d_y, x.cols);
    ScaleRow(d_y, weights[e], d_x.Row<T>(row_of[e]), x.cols);
  }
}

class CpuRouting final : public RoutingKernels {
 public:
  void TopK(View scores, int64_t k, View mask) override {
    ParallelRanges(scores.rows, 8 * scores.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      float* room = RoomForSelecting(scores.cols, scratch);
      for (int64_t t = begin; t < end; ++t) {
        SelectRow(scores.Row<float>(t), scores.cols, k, room, mask.Row<float>(t));
      }
    });
  }

  void TopKOfColumns(View scores, int64_t k, View mask) override {
    last_keys_.resize(scores.cols);
    ParallelRanges(scores.cols, 16 * scores.rows, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* keys = static_cast<uint64_t*>(scratch.Bytes(scores.rows * int64_t{sizeof(uint64_t)}));
      for (int64_t e = begin; e < end; ++e) {
        for (int64_t t = 0; t < scores.rows; ++t) keys[t] = RankKey(scores.Row<float>(t)[e], t);
        std::nth_element(keys, keys + k - 1, keys + scores.rows, std::greater());
        last_keys_[e] = keys[k - 1];
      }
    });
    ParallelRanges(scores.rows, 2 * scores.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t t = begin; t < end; ++t) {
        for (int64_t e = 0; e < scores.cols; ++e) {
          mask.Row<float>(t)[e] = RankKey(scores.Row<float>(t)[e], t) >= last_keys_[e] ? 1 : 0;
        }
      }
    });
  }

  // Counting those before each score needs no branch, which beats sorting in short rows.
  void RankColumns(View scores, View order, View rank) override {
    constexpr int64_t kMostCounted = 64;
    const int64_t experts = scores.cols;
    ParallelRanges(scores.rows, 8 * experts, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      const std::span keys(static_cast<uint64_t*>(scratch.Bytes(8 * experts)), experts);
      for (int64_t t = begin; t < end; ++t) {
        for (int64_t e = 0; e < experts; ++e) keys[e] = RankKey(scores.Row<float>(t)[e], e);
        if (experts > kMostCounted) std::ranges::sort(keys, std::greater());
        for (int32_t i = 0; i < experts; ++i) {
          const auto e = static_cast<int32_t>(~keys[i]);
          int32_t place = experts > kMostCounted ? i : 0;
          if (experts <= kMostCounted) {
            for (const uint64_t other : keys) place += other > keys[i] ? 1 : 0;
          }
          order.Row<int32_t>(t)[place] = e;
          rank.Row<int32_t>(t)[e] = place;
        }
      }
    });
  }

  void GatherColumns(View x, View index, View y) override {
    ParallelRanges(y.rows, y.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t t = begin; t < end; ++t) {
        for (int64_t j = 0; j < y.cols; ++j)
          y.Row<float>(t)[j] = x.Row<float>(t)[index.Row<int32_t>(t)[j]];
      }
    });
  }

  // Each position is shared between the two bins beside it, which are then summed from the top.
  void CountAbove(View positions, View counts) override {
    const auto top = static_cast<float>(counts.cols);
    const int64_t cost = 4 * positions.rows + counts.cols;
    ParallelRanges(counts.rows, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* bins = static_cast<double*>(scratch.Bytes(8 * (counts.cols + 2)));
      for (int64_t e = begin; e < end; ++e) {
        std::fill_n(bins, counts.cols + 2, 0.0);
        for (int64_t t = 0; t < positions.rows; ++t) {
          const float given = positions.Row<float>(t)[e], at = given > 0 ? std::min(given, top) : 0;
          const auto below = static_cast<int64_t>(at);
          const double part = double{at} - static_cast<double>(below);
          bins[below] += 1 - part;
          bins[below + 1] += part;
        }
        double above = 0;
        for (int64_t j = counts.cols - 1; j >= 0; --j)
          counts.Row<float>(e)[j] = static_cast<float>(above += bins[j + 1]);
      }
    });
  }

  // A counting sort.
  void BuildPlan(View mask, const PlanViews& plan) override {
    const int64_t experts = mask.cols;
    auto* offsets = plan.offsets.Row<int32_t>();
    std::fill_n(offsets, experts + 1, 0);
    for (int64_t t = 0; t < mask.rows; ++t) {
      for (int64_t e = 0; e < experts; ++e) offsets[e + 1] += mask.Row<float>(t)[e] != 0 ? 1 : 0;
    }
    std::partial_sum(offsets, offsets + experts + 1, offsets);
    STARMOE_CHECK(offsets[experts] <= plan.token_of_row.cols, "{} pairs selected, room for {}",
                  offsets[experts], plan.token_of_row.cols);

    auto* token_of_row = plan.token_of_row.Row<int32_t>();
    std::fill(token_of_row + offsets[experts], token_of_row + plan.token_of_row.cols, -1);
    next_row_.assign(offsets, offsets + experts);
    for (int32_t t = 0; t < mask.rows; ++t) {
      for (int64_t e = 0; e < experts; ++e) {
        const int32_t row = mask.Row<float>(t)[e] != 0 ? next_row_[e]++ : -1;
        plan.row_of.Row<int32_t>(t)[e] = row;
        if (row >= 0) token_of_row[row] = t;
      }
    }
  }

  void Dispatch(View x, View row_of, View y) override {
    ParallelRanges(x.rows, x.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t t = begin; t < end; ++t) {
        for (const int32_t row : std::span(row_of.Row<int32_t>(t), row_of.cols)) {
          if (row >= 0)
            std::memcpy(y.Rows(row, 1).data, x.Rows(t, 1).data, y.cols * SizeOf(y.dtype));
        }
      }
    });
  }

  void GatherRows(View x, View index, View y, View used_rows) override {
    if (y.size() == 0) return;
    ParallelRanges(RowsInUse(y.rows, used_rows), y.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) {
        const int32_t row = index.Row<int32_t>()[i];
        if (row < 0) {
          ZeroTile(y.Rows(i, 1));
        } else {
          std::memcpy(y.Rows(i, 1).data, x.Rows(row, 1).data, y.cols * SizeOf(y.dtype));
        }
      }
    });
  }

  // Each row of y belongs to one job, which adds to it in the order of x.
  void ScatterAddRows(View x, View index, View y) override {
    const int64_t owners = ThreadCount();
    ParallelJobs(owners, [&](int64_t owner) HWY_ATTR {
      WithElement(x.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t i = 0; i < x.rows; ++i) {
          const int32_t row = index.Row<int32_t>()[i];
          if (row < 0 || row % owners != owner) continue;
          AddScaledRow(x.Row<T>(i), 1, y.Row<float>(row), x.cols);
        }
      });
    });
  }

  void Combine(View x, View row_of, View weights, View y, Write write) override {
    ParallelRanges(y.rows, y.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* sum = scratch.Matrix(DType::kF32, 1, y.cols).Row<float>();
      WithElement(y.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = begin; t < end; ++t) {
          CombineToken(x, row_of.Row<int32_t>(t), weights ? weights.Row<float>(t) : nullptr,
                       row_of.cols, y.Row<T>(t), write, sum);
        }
      });
    });
  }

  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    ParallelRows(d_y.dtype, d_y.rows, d_y.cols, [&]<typename T>(int64_t t) HWY_ATTR {
      CombineTokenBackward(x, row_of.Row<int32_t>(t), weights.Row<float>(t), row_of.cols,
                           d_y.Row<T>(t), d_x, d_weights.Row<float>(t));
    });
  }

 private:
  std::vector<uint64_t> last_keys_;
  std::vector<int32_t> next_row_;
};

RoutingKernels* NewRouting() { return new CpuRouting; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewRoutingKernels, NewRouting)
#endif
