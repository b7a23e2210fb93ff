// Attention a tile of scores at a time, with a running softmax. Backward recomputes the scores,
// once for the queries' gradient and once for the keys' and values', and so needs no atomics.
//
// A block makes one tile of an output. Heads wider than a tile are split among the grid's slices.

#include <cfloat>
#include <cmath>

#include "engine/cuda/attention.h"
#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"
#include "engine/cuda/tile.cuh"

namespace starmoe::cuda {
namespace {

// Where a tile of positions starts.
struct Place {
  int sequence, head, first;
};

// A [batch * positions, heads * head_dim] matrix.
template <typename T>
struct Heads {
  Matrix<T> matrix;
  int positions, head_dim;

  __device__ Panel<T> At(Place place) const {
    return {matrix.At(int64_t{place.sequence} * positions + place.first, place.head * head_dim),
            matrix.stride, static_cast<int>(Min(positions - place.first, kTileSize)), head_dim};
  }

  // The columns that this slice of the grid answers for.
  __device__ Panel<T> SliceAt(Place place) const {
    return At(place).Columns(blockIdx.y * kTileSize);
  }
};

template <typename T>
struct Problem {
  int queries, keys, heads, kv_heads;
  float scale;
  Heads<T> q, k, v, out, d_out, d_q, d_k, d_v;
  float* log_sum_exp;
  float* out_dot_gradient;  // Laid out like log_sum_exp.

  __device__ int group_size() const { return heads / kv_heads; }

  __device__ int64_t StatisticAt(Place place, int row) const {
    return (int64_t{place.sequence} * heads + place.head) * queries + place.first + row;
  }
};

__device__ Place PlaceOfBlock(int positions, int heads) {
  const unsigned tiles = CeilDiv(positions, kTileSize);
  const int head_of_batch = blockIdx.x / tiles;
  return {head_of_batch / heads, head_of_batch % heads,
          static_cast<int>(blockIdx.x % tiles * kTileSize)};
}

template <typename T>
__global__ void __launch_bounds__(kBlockThreads) ForwardKernel(Problem<T> p) {
  __shared__ TileOperands operands;
  const Place queries = PlaceOfBlock(p.queries, p.heads);
  const int first_position = p.keys - p.queries + queries.first;
  Tile out = {};
  Floats<kTileShare> largest, sum = {};
  for (int i = 0; i < kTileShare; ++i) largest[i] = -FLT_MAX;

  Place keys = {queries.sequence, queries.head / p.group_size(), 0};
  for (; keys.first < Min(first_position + kTileSize, p.keys); keys.first += kTileSize) {
    Tile weights = DotProducts(operands, p.q.At(queries), p.k.At(keys));
    ForEachEntry([&](int i, int j) {
      const bool visible = keys.first + TileCol(j) <= first_position + TileRow(i);
      weights[i][j] = visible ? weights[i][j] * p.scale : -INFINITY;
    });
#pragma unroll
    for (int i = 0; i < kTileShare; ++i) {
      const float previous = largest[i];
      for (int j = 0; j < kTileShare; ++j) largest[i] = fmaxf(largest[i], weights[i][j]);
      largest[i] = WarpReduce<Max, kTileLanes>(largest[i]);
      const float rescale = expf(previous - largest[i]);
      sum[i] *= rescale;
      for (int j = 0; j < kTileShare; ++j) {
        weights[i][j] = expf(weights[i][j] - largest[i]);
        sum[i] += weights[i][j];
        out[i][j] *= rescale;
      }
    }
    AddWeightedRows(operands, weights, p.v.SliceAt(keys), out);
  }

#pragma unroll
  for (int i = 0; i < kTileShare; ++i) {
    const float total = WarpReduce<Sum, kTileLanes>(sum[i]);
    for (int j = 0; j < kTileShare; ++j) out[i][j] /= total;
    if (blockIdx.y == 0 && TileCol(0) == 0 && queries.first + TileRow(i) < p.queries) {
      p.log_sum_exp[p.StatisticAt(queries, TileRow(i))] = largest[i] + logf(total);
    }
  }
  p.out.SliceAt(queries).Write(out);
}

// A warp for each query of each head.
template <typename T>
__global__ void OutDotGradientKernel(Problem<T> p, int64_t count) {
  for (const int64_t i : AmongWarps(count)) {
    const int head_of_batch = i / p.queries;
    const Place query = {head_of_batch / p.heads, head_of_batch % p.heads,
                         static_cast<int>(i % p.queries)};
    const T* out = p.out.At(query).data;
    const T* d_out = p.d_out.At(query).data;
    float sum = 0;
    for (const int64_t col : AcrossWarp(p.out.head_dim)) sum += Widen(out[col]) * Widen(d_out[col]);
    sum = WarpReduce<Sum>(sum);
    if (Lane() == 0) p.out_dot_gradient[i] = sum;
  }
}

// The probabilities of a tile, and the gradient of its scores before scaling.
struct Recomputed {
  Tile weights, d_scores;
};

// Rows are queries and columns keys, or the reverse if transposed.
template <Transposed kForm, typename T>
__device__ __forceinline__ Recomputed Recompute(TileOperands& operands, const Problem<T>& p,
                                                Place queries, Place keys) {
  constexpr bool kByKey = kForm == Transposed::kYes;
  const auto products = [&](const Panel<T>& of_queries, const Panel<T>& of_keys) {
    return DotProducts(operands, kByKey ? of_keys : of_queries, kByKey ? of_queries : of_keys);
  };
  const Tile scores = products(p.q.At(queries), p.k.At(keys));
  const Tile d_weights = products(p.d_out.At(queries), p.v.At(keys));
  Recomputed result = {};
  ForEachEntry([&](int i, int j) {
    const int query = kByKey ? TileCol(j) : TileRow(i);
    const int key = kByKey ? TileRow(i) : TileCol(j);
    if (queries.first + query >= p.queries || keys.first + key > queries.first + query) return;
    const int64_t at = p.StatisticAt(queries, query);
    const float weight = expf(scores[i][j] * p.scale - p.log_sum_exp[at]);
    result.weights[i][j] = weight;
    result.d_scores[i][j] = weight * (d_weights[i][j] - p.out_dot_gradient[at]) * p.scale;
  });
  return result;
}

template <typename T>
__global__ void __launch_bounds__(kBlockThreads) QueryGradientKernel(Problem<T> p) {
  __shared__ TileOperands operands;
  const Place queries = PlaceOfBlock(p.queries, p.heads);
  Tile d_q = {};
  Place keys = {queries.sequence, queries.head / p.group_size(), 0};
  for (; keys.first <= queries.first; keys.first += kTileSize) {
    const Recomputed tile = Recompute<Transposed::kNo>(operands, p, queries, keys);
    AddWeightedRows(operands, tile.d_scores, p.k.SliceAt(keys), d_q);
  }
  p.d_q.SliceAt(queries).Write(d_q);
}

template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 1) KeyValueGradientKernel(Problem<T> p) {
  __shared__ TileOperands operands;
  const Place keys = PlaceOfBlock(p.keys, p.kv_heads);
  Tile d_k = {}, d_v = {};
  for (int member = 0; member < p.group_size(); ++member) {
    Place queries = {keys.sequence, keys.head * p.group_size() + member, keys.first};
    for (; queries.first < p.queries; queries.first += kTileSize) {
      const Recomputed tile = Recompute<Transposed::kYes>(operands, p, queries, keys);
      AddWeightedRows(operands, tile.weights, p.d_out.SliceAt(queries), d_v);
      AddWeightedRows(operands, tile.d_scores, p.q.SliceAt(queries), d_k);
    }
  }
  p.d_k.SliceAt(keys).Write(d_k);
  p.d_v.SliceAt(keys).Write(d_v);
}

template <typename T>
Problem<T> ProblemOf(const AttentionCall& call) {
  const int queries = call.shape.queries;
  const int keys = call.shape.keys;
  const int head_dim = call.shape.head_dim;
  return {.queries = queries,
          .keys = keys,
          .heads = static_cast<int>(call.shape.heads),
          .kv_heads = static_cast<int>(call.shape.kv_heads),
          .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
          .q = {call.in.q, queries, head_dim},
          .k = {call.in.k, keys, head_dim},
          .v = {call.in.v, keys, head_dim},
          .out = {call.out, queries, head_dim},
          .d_out = {call.d_out, queries, head_dim},
          .d_q = {call.d_in.q, queries, head_dim},
          .d_k = {call.d_in.k, keys, head_dim},
          .d_v = {call.d_in.v, keys, head_dim},
          .log_sum_exp = call.log_sum_exp.Row<float>()};
}

}  // namespace

void PlainAttention(Device& device, const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  const auto tiles_of = [&](int64_t heads) -> Grid {
    return {shape.batch * heads * CeilDiv(shape.queries, kTileSize), kBlockThreads,
            CeilDiv(shape.head_dim, kTileSize)};
  };
  WithType(call.out.dtype, [&]<typename T>(Type<T>) {
    Problem<T> problem = ProblemOf<T>(call);
    if (!call.backward()) return Launch(device, ForwardKernel<T>, tiles_of(shape.heads), problem);
    const int64_t count = call.log_sum_exp.size();
    problem.out_dot_gradient = static_cast<float*>(device.Scratch(count * sizeof(float)));
    Launch(device, OutDotGradientKernel<T>, WarpForEach(device, count), problem, count);
    Launch(device, QueryGradientKernel<T>, tiles_of(shape.heads), problem);
    Launch(device, KeyValueGradientKernel<T>, tiles_of(shape.kv_heads), problem);
  });
}

}  // namespace starmoe::cuda
