#pragma once

// Matmuls of 64 x 64 tiles in fp32, by a block of 256 threads. Each thread holds 4 x 4 entries of
// a tile in registers. Every thread of the block must call each matmul.

#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {

inline constexpr int kTileSize = 64;
inline constexpr int kTileLanes = 16;  // The threads that share a row, all in one warp.
inline constexpr int kTileShare = kTileSize / kTileLanes;
static_assert(kTileLanes * kTileLanes == kBlockThreads);

// Entry [i][j] is at TileRow(i), TileCol(j).
struct Tile {
  Floats<kTileShare> rows[kTileShare];

  __device__ Floats<kTileShare>& operator[](int i) { return rows[i]; }
  __device__ const Floats<kTileShare>& operator[](int i) const { return rows[i]; }
};

__device__ inline int TileRow(int i) { return i * kTileLanes + threadIdx.x / kTileLanes; }
__device__ inline int TileCol(int j) { return j * kTileLanes + threadIdx.x % kTileLanes; }

// Calls body(i, j) for the thread's entries.
template <typename Body>
__device__ __forceinline__ void ForEachEntry(Body body) {
#pragma unroll
  for (int i = 0; i < kTileShare; ++i) {
#pragma unroll
    for (int j = 0; j < kTileShare; ++j) body(i, j);
  }
}

// Up to kTileSize rows in global memory. Matmuls take what lies beyond them as zero.
template <typename T>
struct Panel {
  T* data;
  int64_t stride;
  int rows, cols;

  // The columns from `first` on that fit in a tile.
  __device__ Panel Columns(int first) const {
    return {data + first, stride, rows, static_cast<int>(Min(cols - first, kTileSize))};
  }

  __device__ Tile Read() const {
    Tile tile;
    ForEachEntry([&](int i, int j) { tile[i][j] = Has(i, j) ? Widen(Entry(i, j)) : 0; });
    return tile;
  }

  __device__ void Write(const Tile& tile) const {
    ForEachEntry([&](int i, int j) {
      if (Has(i, j)) Narrow(tile[i][j], Entry(i, j));
    });
  }

 private:
  __device__ bool Has(int i, int j) const { return TileRow(i) < rows && TileCol(j) < cols; }
  __device__ T& Entry(int i, int j) const { return data[TileRow(i) * stride + TileCol(j)]; }
};

// These lie in shared memory. The extra column spreads the entries of a column over the banks.
struct TileOperands {
  float left[kTileSize][kTileSize + 1];
  float right[kTileSize][kTileSize + 1];
};

// sum += left right, after transposing `right`, over the first `depth` terms.
template <Transposed kForm>
__device__ __forceinline__ void AddTileMatMul(TileOperands& operands, const Tile& left,
                                              const Tile& right, int depth, Tile& sum) {
  ForEachEntry([&](int i, int j) {
    operands.left[TileRow(i)][TileCol(j)] = left[i][j];
    operands.right[TileRow(i)][TileCol(j)] = right[i][j];
  });
  __syncthreads();
  for (int k = 0; k < depth; ++k) {
    Floats<kTileShare> a, b;
    for (int i = 0; i < kTileShare; ++i) {
      a[i] = operands.left[TileRow(i)][k];
      b[i] =
          kForm == Transposed::kYes ? operands.right[TileCol(i)][k] : operands.right[k][TileCol(i)];
    }
    ForEachEntry([&](int i, int j) { sum[i][j] += a[i] * b[j]; });
  }
  __syncthreads();
}

// a b^T, for panels of any one width.
template <typename T>
__device__ __forceinline__ Tile DotProducts(TileOperands& operands, const Panel<T>& a,
                                            const Panel<T>& b) {
  Tile sum = {};
  for (int first = 0; first < a.cols; first += kTileSize) {
    const Panel<T> part = a.Columns(first);
    AddTileMatMul<Transposed::kYes>(operands, part.Read(), b.Columns(first).Read(), part.cols, sum);
  }
  return sum;
}

// sum += weights b, for a panel no wider than a tile.
template <typename T>
__device__ __forceinline__ void AddWeightedRows(TileOperands& operands, const Tile& weights,
                                                const Panel<T>& b, Tile& sum) {
  AddTileMatMul<Transposed::kNo>(operands, weights, b.Read(), b.rows, sum);
}

}  // namespace starmoe::cuda
