#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"
#include "engine/cuda/top_k.cuh"

namespace starmoe::cuda {
namespace {

__global__ void TopKKernel(Matrix<float> scores, int64_t k, Matrix<float> mask) {
  for (const int64_t token : AmongWarps(scores.rows))
    SelectRow(scores.At(token), scores.cols, k, mask.At(token));
}

constexpr int kMostThreads = 1024;

// A block for each column finds, bit by bit, a key that exactly k reach. The keys are first copied
// to scratch[E,T], since they are read some twenty times. Each thread reads only those that it
// wrote.
__global__ void __launch_bounds__(kMostThreads)
    TopKOfColumnsKernel(Matrix<float> scores, int64_t k, uint64_t* scratch, Matrix<float> mask) {
  for (const int64_t col : AmongBlocks(scores.cols)) {
    uint64_t* keys = scratch + col * scores.rows;
    for (const int64_t row : AcrossBlock(scores.rows))
      keys[row] = RankKey(*scores.At(row, col), row);
    uint64_t least = 0;
    int64_t reached = scores.rows;
    for (uint64_t bit = uint64_t{1} << 63; reached > k; bit >>= 1) {
      int count = 0;
      for (const int64_t row : AcrossBlock(scores.rows)) count += keys[row] >= (least | bit);
      count = BlockReduce<Sum>(count);
      if (count < k) continue;
      least |= bit;
      reached = count;
    }
    for (const int64_t row : AcrossBlock(scores.rows)) *mask.At(row, col) = keys[row] >= least;
  }
}

// Each thread counts the scores that come before its own, which the cache serves well.
__global__ void RankColumnsKernel(Matrix<float> scores, Matrix<int32_t> order,
                                  Matrix<int32_t> rank) {
  ForEachCell(scores.rows, scores.cols, [&](int64_t token, int64_t expert) {
    const float* row = scores.At(token);
    int32_t place = 0;
    for (int64_t e = 0; e < scores.cols; ++e) place += RanksBefore(row[e], e, row[expert], expert);
    *order.At(token, place) = static_cast<int32_t>(expert);
    *rank.At(token, expert) = place;
  });
}

__global__ void GatherColumnsKernel(Matrix<float> x, Matrix<int32_t> index, Matrix<float> y) {
  ForEachCell(y.rows, y.cols,
              [&](int64_t row, int64_t col) { *y.At(row, col) = *x.At(row, *index.At(row, col)); });
}

// A block takes 32 of an expert's counts, one for each lane, and its warps share the tokens. That
// needs no atomics. Whole and partial terms are summed apart, lest a large count swallow the parts.
__global__ void __launch_bounds__(kMostThreads)
    CountAboveKernel(Matrix<float> positions, Matrix<float> counts) {
  __shared__ float of_warp[kMostThreads];
  const int64_t runs = CeilDiv(counts.cols, kWarpLanes);
  for (const int64_t job : AmongBlocks(counts.rows * runs)) {
    const int64_t expert = job / runs, bin = job % runs * kWarpLanes + Lane();
    int32_t wholes = 0;
    float parts = 0;
    for (int64_t token = WarpOfBlock(); token < positions.rows; token += WarpsInBlock()) {
      const float excess = *positions.At(token, expert) - static_cast<float>(bin);
      wholes += excess >= 1;
      if (excess > 0 && excess < 1) parts += excess;
    }
    of_warp[threadIdx.x] = static_cast<float>(wholes) + parts;
    __syncthreads();
    if (WarpOfBlock() == 0 && bin < counts.cols) {
      double sum = 0;
      for (int warp = 0; warp < WarpsInBlock(); ++warp) sum += of_warp[warp * kWarpLanes + Lane()];
      *counts.At(expert, bin) = static_cast<float>(sum);
    }
    __syncthreads();
  }
}

// The plan is a counting sort. One thread walks, in order, the tokens of one tile for one expert,
// which makes it stable without atomics. `tiles` is [E, number of tiles].
constexpr int kTileTokens = 32;

__device__ Steps TokensOfTile(int64_t tile, int64_t tokens) {
  return {tile * kTileTokens, Min((tile + 1) * kTileTokens, tokens), 1};
}

__global__ void CountPairsKernel(Matrix<float> mask, Matrix<int32_t> tiles) {
  ForEachCell(tiles.cols, mask.cols, [&](int64_t tile, int64_t expert) {
    int32_t count = 0;
    for (const int64_t token : TokensOfTile(tile, mask.rows)) count += *mask.At(token, expert) != 0;
    *tiles.At(expert, tile) = count;
  });
}

// Replaces each entry of a row by the sum of those before it. A warp for each row.
__global__ void ScanRowsKernel(Matrix<int32_t> x, int32_t* totals) {
  for (const int64_t row : AmongWarps(x.rows)) {
    int32_t total = 0;
    for (int64_t first = 0; first < x.cols; first += kWarpLanes) {
      const int64_t col = first + Lane();
      const int32_t own = col < x.cols ? *x.At(row, col) : 0;
      int32_t sum = own;
      for (int distance = 1; distance < kWarpLanes; distance *= 2) {
        const int32_t before = __shfl_up_sync(kAllLanes, sum, distance);
        if (Lane() >= distance) sum += before;
      }
      if (col < x.cols) *x.At(row, col) = total + sum - own;
      total += __shfl_sync(kAllLanes, sum, kWarpLanes - 1);
    }
    if (Lane() == 0) totals[row] = total;
  }
}

// Each thread adds up the experts' totals for itself, which is quicker than another launch.
__global__ void PlacePairsKernel(Matrix<float> mask, Matrix<int32_t> tiles, const int32_t* totals,
                                 int32_t* offsets, int32_t* token_of_row, int64_t room,
                                 Matrix<int32_t> row_of) {
  const auto offset_of = [&](int64_t expert) {
    int32_t sum = 0;
    for (int64_t e = 0; e < expert; ++e) sum += totals[e];
    return sum;
  };
  const int32_t used = offset_of(mask.cols);
  if (used > room) __trap();  // A router broke its bound: stop before any overrun.
  for (const int64_t expert : AmongThreads(mask.cols + 1)) offsets[expert] = offset_of(expert);
  for (const int64_t spare : AmongThreads(room - used)) token_of_row[used + spare] = -1;
  ForEachCell(tiles.cols, mask.cols, [&](int64_t tile, int64_t expert) {
    int32_t row = offset_of(expert) + *tiles.At(expert, tile);
    for (const int64_t token : TokensOfTile(tile, mask.rows)) {
      const bool selected = *mask.At(token, expert) != 0;
      *row_of.At(token, expert) = selected ? row : -1;
      if (selected) token_of_row[row++] = static_cast<int32_t>(token);
    }
  });
}

template <typename T, int N>
__global__ void GatherRowsKernel(Matrix<T> x, const int32_t* index, Matrix<T> y,
                                 const int32_t* used_rows) {
  ForEachCell<N>(RowsInUse(y.rows, used_rows), y.cols, [&](int64_t row, int64_t col) {
    const int32_t source = index[row];
    Store(source < 0 ? Floats<N>{} : Load<N>(x.At(source, col)), y.At(row, col));
  });
}

// One element for each thread, so that a warp's atomics fall on consecutive addresses.
template <typename T>
__global__ void ScatterAddRowsKernel(Matrix<T> x, const int32_t* index, Matrix<float> y) {
  ForEachCell(x.rows, x.cols, [&](int64_t row, int64_t col) {
    const int32_t target = index[row];
    if (target >= 0) atomicAdd(y.At(target, col), Widen(*x.At(row, col)));
  });
}

// Calls body(expert, row, weight) for each expert that the token selected, in ascending order. The
// whole warp must call it, and makes each call together. `weights` is laid out as row_of, or null
// for ones.
template <typename Body>
__device__ void ForEachSelected(const Matrix<int32_t>& row_of, const float* weights, int64_t token,
                                Body body) {
  for (int64_t first = 0; first < row_of.cols; first += kWarpLanes) {
    const int64_t expert = first + Lane();
    const int32_t row = expert < row_of.cols ? *row_of.At(token, expert) : -1;
    const float weight = row >= 0 && weights != nullptr ? weights[token * row_of.cols + expert] : 1;
    for (unsigned lanes = __ballot_sync(kAllLanes, row >= 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      body(first + lane, __shfl_sync(kAllLanes, row, lane), __shfl_sync(kAllLanes, weight, lane));
    }
  }
}

// A warp for each token, here and below. Lanes beyond the last column stay in the loop for the sake
// of the warp's exchanges.
template <typename T, int N>
__global__ void DispatchKernel(Matrix<T> x, Matrix<int32_t> row_of, Matrix<T> y) {
  for (const int64_t token : AmongWarps(x.rows)) {
    for (const int64_t col : AcrossWarp<N>(RoundUp(x.cols, N * kWarpLanes))) {
      const bool inside = col < x.cols;
      const Floats<N> values = inside ? Load<N>(x.At(token, col)) : Floats<N>{};
      ForEachSelected(row_of, nullptr, token,
                      [&](int64_t /*expert*/, int32_t row, float /*weight*/) {
                        if (inside) Store(values, y.At(row, col));
                      });
    }
  }
}

template <typename T, int N>
__global__ void CombineKernel(Matrix<T> x, Matrix<int32_t> row_of, Matrix<float> weights,
                              Matrix<T> y, Write write) {
  for (const int64_t token : AmongWarps(y.rows)) {
    for (const int64_t col : AcrossWarp<N>(RoundUp(y.cols, N * kWarpLanes))) {
      const bool inside = col < y.cols;
      Floats<N> sum = inside ? LoadIfAdding<N>(y.At(token, col), write) : Floats<N>{};
      ForEachSelected(row_of, weights.data, token,
                      [&](int64_t /*expert*/, int32_t row, float weight) {
                        if (!inside) return;
                        const Floats<N> values = Load<N>(x.At(row, col));
                        for (int i = 0; i < N; ++i) sum[i] += weight * values[i];
                      });
      if (inside) Store(sum, y.At(token, col));
    }
  }
}

template <typename T, int N>
__global__ void CombineBackwardKernel(Matrix<T> x, Matrix<int32_t> row_of, Matrix<float> weights,
                                      Matrix<T> d_y, Matrix<T> d_x, Matrix<float> d_weights) {
  for (const int64_t token : AmongWarps(row_of.rows)) {
    for (const int64_t expert : AcrossWarp(row_of.cols)) *d_weights.At(token, expert) = 0;
    ForEachSelected(row_of, weights.data, token, [&](int64_t expert, int32_t row, float weight) {
      float product = 0;
      for (const int64_t col : AcrossWarp<N>(x.cols)) {
        const Floats<N> values = Load<N>(x.At(row, col));
        Floats<N> gradient = Load<N>(d_y.At(token, col));
        for (int i = 0; i < N; ++i) {
          product += values[i] * gradient[i];
          gradient[i] *= weight;
        }
        Store(gradient, d_x.At(row, col));
      }
      product = WarpReduce<Sum>(product);
      // The lane that wrote the zero writes the result, so that the two writes are ordered.
      if (Lane() == expert % kWarpLanes) *d_weights.At(token, expert) = product;
    });
  }
}

class CudaRouting final : public RoutingKernels {
 public:
  explicit CudaRouting(Device& device) : device_(device) {}

  void TopK(View scores, int64_t k, View mask) override {
    Launch(device_, TopKKernel, WarpForEach(device_, scores.rows), scores, k, mask);
  }

  void TopKOfColumns(View scores, int64_t k, View mask) override {
    const auto threads =
        static_cast<int>(Min(RoundUp(CeilDiv(scores.rows, 8), kWarpLanes), kMostThreads));
    auto* scratch = static_cast<uint64_t*>(device_.Scratch(scores.size() * sizeof(uint64_t)));
    Launch(device_, TopKOfColumnsKernel, BlockForEach(device_, scores.cols, threads), scores, k,
           scratch, mask);
  }

  void RankColumns(View scores, View order, View rank) override {
    Launch(device_, RankColumnsKernel, ThreadForEach(device_, scores.size()), scores, order, rank);
  }

  void GatherColumns(View x, View index, View y) override {
    Launch(device_, GatherColumnsKernel, ThreadForEach(device_, y.size()), x, index, y);
  }

  void CountAbove(View positions, View counts) override {
    const auto threads =
        static_cast<int>(Min((positions.rows / 32 + 1) * kWarpLanes, kMostThreads));
    const int64_t jobs = counts.rows * CeilDiv(counts.cols, kWarpLanes);
    Launch(device_, CountAboveKernel, BlockForEach(device_, jobs, threads), positions, counts);
  }

  void BuildPlan(View mask, const PlanViews& plan) override {
    const int64_t experts = mask.cols;
    const int64_t count = CeilDiv(mask.rows, kTileTokens);
    auto* totals = device_.ScratchMatrix(DType::kI32, experts, 1 + count).Row<int32_t>();
    const View tiles = View::Of(totals + experts, DType::kI32, experts, count);
    Launch(device_, CountPairsKernel, ThreadForEach(device_, tiles.size()), mask, tiles);
    Launch(device_, ScanRowsKernel, WarpForEach(device_, experts), tiles, totals);
    Launch(device_, PlacePairsKernel, ThreadForEach(device_, tiles.size() + 1), mask, tiles, totals,
           plan.offsets.Row<int32_t>(), plan.token_of_row.Row<int32_t>(), plan.token_of_row.cols,
           plan.row_of);
  }

  void Dispatch(View x, View row_of, View y) override {
    WithPacks({y, x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, DispatchKernel<T, N>, WarpForEach(device_, x.rows), x, row_of, y);
    });
  }

  void GatherRows(View x, View index, View y, View used_rows) override {
    WithPacks({y, x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, GatherRowsKernel<T, N>, ThreadForEach(device_, y.size() / N), x,
             index.Row<int32_t>(), y, used_rows.Row<int32_t>());
    });
  }

  void ScatterAddRows(View x, View index, View y) override {
    WithType(x.dtype, [&]<typename T>(Type<T>) {
      Launch(device_, ScatterAddRowsKernel<T>, ThreadForEach(device_, x.size()), x,
             index.Row<int32_t>(), y);
    });
  }

  void Combine(View x, View row_of, View weights, View y, Write write) override {
    WithPacks({y, x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, CombineKernel<T, N>, WarpForEach(device_, y.rows), x, row_of, weights, y,
             write);
    });
  }

  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    WithPacks({d_y, x, d_x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, CombineBackwardKernel<T, N>, WarpForEach(device_, row_of.rows), x, row_of,
             weights, d_y, d_x, d_weights);
    });
  }

 private:
  Device& device_;
};

}  // namespace

std::unique_ptr<RoutingKernels> NewRoutingKernels(Device& device) {
  return std::make_unique<CudaRouting>(device);
}

}  // namespace starmoe::cuda
