#pragma once

// Attention a tile of scores at a time, with a running softmax. Backward recomputes the scores,
// once for the queries' gradient and once for the keys' and values', and so needs no atomics.
//
// A block makes one tile of an output. Heads wider than a tile are split among the grid's slices.
//
// The kernels take a Pattern, which says where the sequences lie and what a query sees:
//   longest_queries, longest_keys      Bounds on the lengths.
//   Queries(sequence), Keys(sequence)  The Span of each.
//   KeysSeenBy(queries, row)           The position after the last key that that row of the tile
//   sees. FirstKeySeenBy(queries, row)       The position of its first. FirstQuerySeeing(keys) The
//   position of the first query to see any of the tile. LogSumExpAt(queries)               The
//   index of the tile's first row. DropoutOf<kForm>(queries, keys)    A function of (i, j, value)
//   that drops a tile's entries.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/cuda/attention.h"
#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"
#include "engine/cuda/tile.cuh"

namespace starmoe::cuda::tiled_attention {

// The rows of one sequence.
struct Span {
  int sequence, length;
  int64_t first_row;
};

// A tile of positions of one head, from `first` on.
struct Place {
  Span span;
  int head, first;

  __device__ int64_t row() const { return span.first_row + first; }
  __device__ int remaining() const { return span.length - first; }
};

// A matrix whose columns are heads of one width.
template <typename T>
struct Heads {
  Matrix<T> all;
  int width;
};

template <typename T, typename Pattern>
struct Problem {
  Pattern pattern;
  int heads, kv_heads;
  float scale;
  Heads<T> q, k, v, out, d_out, d_q, d_k, d_v;
  const float* sinks;  // May be null.
  float* log_sum_exp;
  float* out_dot_gradient;  // [heads, rows of out]

  __device__ int group_size() const { return heads / kv_heads; }

  __device__ Panel<T> At(const Heads<T>& matrix, Place place) const {
    return {matrix.all.At(place.row(), place.head * matrix.width), matrix.all.stride,
            static_cast<int>(Min(place.remaining(), kTileSize)), matrix.width};
  }

  // The columns that this slice of the grid answers for, if the heads reach that far.
  __device__ Panel<T> SliceAt(const Heads<T>& matrix, Place place) const {
    return At(matrix, place).Columns(blockIdx.y * kTileSize);
  }

  __device__ Place FirstKeysOf(Place queries) const {
    return {pattern.Keys(queries.span.sequence), queries.head / group_size(),
            pattern.FirstKeySeenBy(queries, 0)};
  }

  __device__ bool Sees(Place queries, int row, int key) const {
    return key < pattern.KeysSeenBy(queries, row) && key >= pattern.FirstKeySeenBy(queries, row);
  }

  // The position after the last key that any query of the tile sees.
  __device__ int KeysSeenByTile(Place queries) const {
    return pattern.KeysSeenBy(queries, Min(queries.remaining(), kTileSize) - 1);
  }
};

// The block's tile, which in a sequence shorter than the longest may lie beyond the end.
template <typename SpanOf>
__device__ Place PlaceOfBlock(int longest, int heads, SpanOf span_of) {
  const unsigned tiles = CeilDiv(longest, kTileSize);
  const int head_of_batch = blockIdx.x / tiles;
  return {span_of(head_of_batch / heads), head_of_batch % heads,
          static_cast<int>(blockIdx.x % tiles * kTileSize)};
}

template <typename T, typename Pattern>
__device__ Place QueriesOfBlock(const Problem<T, Pattern>& p) {
  return PlaceOfBlock(p.pattern.longest_queries, p.heads,
                      [&](int sequence) { return p.pattern.Queries(sequence); });
}

template <typename T, typename Pattern>
__device__ Place KeysOfBlock(const Problem<T, Pattern>& p) {
  return PlaceOfBlock(p.pattern.longest_keys, p.kv_heads,
                      [&](int sequence) { return p.pattern.Keys(sequence); });
}

template <typename T, typename Pattern>
__global__ void __launch_bounds__(kBlockThreads, 1) ForwardKernel(Problem<T, Pattern> p) {
  __shared__ TileOperands operands;
  const Place queries = QueriesOfBlock(p);
  if (queries.remaining() <= 0) return;
  Tile out = {};
  Floats<kTileShare> largest, sum = {};
  // A sink is the first score, and one thread of each row holds its weight.
  for (int i = 0; i < kTileShare; ++i) {
    largest[i] = p.sinks != nullptr ? p.sinks[queries.head] : -FLT_MAX;
    sum[i] = p.sinks != nullptr && TileCol(0) == 0 ? 1 : 0;
  }

  for (Place keys = p.FirstKeysOf(queries); keys.first < p.KeysSeenByTile(queries);
       keys.first += kTileSize) {
    Tile weights = DotProducts(operands, p.At(p.q, queries), p.At(p.k, keys));
    ForEachEntry([&](int i, int j) {
      const bool visible = p.Sees(queries, TileRow(i), keys.first + TileCol(j));
      weights[i][j] = visible ? weights[i][j] * p.scale : -INFINITY;
    });
    const auto drop = p.pattern.template DropoutOf<Transposed::kNo>(queries, keys);
#pragma unroll
    for (int i = 0; i < kTileShare; ++i) {
      const float previous = largest[i];
      for (int j = 0; j < kTileShare; ++j) largest[i] = fmaxf(largest[i], weights[i][j]);
      largest[i] = WarpReduce<Max, kTileLanes>(largest[i]);
      const float rescale = expf(previous - largest[i]);
      sum[i] *= rescale;
      for (int j = 0; j < kTileShare; ++j) {
        const float weight = expf(weights[i][j] - largest[i]);
        sum[i] += weight;
        weights[i][j] = drop(i, j, weight);
        out[i][j] *= rescale;
      }
    }
    AddWeightedRows(operands, weights, p.SliceAt(p.v, keys), out);
  }

#pragma unroll
  for (int i = 0; i < kTileShare; ++i) {
    const float total = WarpReduce<Sum, kTileLanes>(sum[i]);
    for (int j = 0; j < kTileShare; ++j) out[i][j] /= total;
    if (blockIdx.y == 0 && TileCol(0) == 0 && TileRow(i) < queries.remaining()) {
      p.log_sum_exp[p.pattern.LogSumExpAt(queries) + TileRow(i)] = largest[i] + logf(total);
    }
  }
  p.SliceAt(p.out, queries).Write(out);
}

// A warp for each query of each head.
template <typename T, typename Pattern>
__global__ void OutDotGradientKernel(Problem<T, Pattern> p) {
  for (const int64_t i : AmongWarps(p.heads * p.out.all.rows)) {
    const int64_t head = i / p.out.all.rows, row = i % p.out.all.rows;
    const T* out = p.out.all.At(row, head * p.out.width);
    const T* d_out = p.d_out.all.At(row, head * p.out.width);
    float sum = 0;
    for (const int64_t col : AcrossWarp(p.out.width)) sum += Widen(out[col]) * Widen(d_out[col]);
    sum = WarpReduce<Sum>(sum);
    if (Lane() == 0) p.out_dot_gradient[i] = sum;
  }
}

// The probabilities of a tile after dropout, and the gradient of its scores before scaling.
struct Recomputed {
  Tile weights, d_scores;
};

// Rows are queries and columns keys, or the reverse if transposed.
template <Transposed kForm, typename T, typename Pattern>
__device__ __forceinline__ Recomputed Recompute(TileOperands& operands,
                                                const Problem<T, Pattern>& p, Place queries,
                                                Place keys) {
  constexpr bool kByKey = kForm == Transposed::kYes;
  const auto products = [&](const Panel<T>& of_queries, const Panel<T>& of_keys) {
    return DotProducts(operands, kByKey ? of_keys : of_queries, kByKey ? of_queries : of_keys);
  };
  const Tile scores = products(p.At(p.q, queries), p.At(p.k, keys));
  const Tile d_weights = products(p.At(p.d_out, queries), p.At(p.v, keys));
  const auto drop = p.pattern.template DropoutOf<kForm>(queries, keys);
  const float* log_sum_exp = p.log_sum_exp + p.pattern.LogSumExpAt(queries);
  const float* out_dot_gradient =
      p.out_dot_gradient + queries.head * p.out.all.rows + queries.row();
  Recomputed result = {};
  ForEachEntry([&](int i, int j) {
    const int query = kByKey ? TileCol(j) : TileRow(i);
    const int key = keys.first + (kByKey ? TileRow(i) : TileCol(j));
    if (query >= queries.remaining() || !p.Sees(queries, query, key)) return;
    const float weight = expf(scores[i][j] * p.scale - log_sum_exp[query]);
    const float d_weight = drop(i, j, d_weights[i][j]);
    result.weights[i][j] = drop(i, j, weight);
    result.d_scores[i][j] = weight * (d_weight - out_dot_gradient[query]) * p.scale;
  });
  return result;
}

template <typename T, typename Pattern>
__global__ void __launch_bounds__(kBlockThreads, 1) QueryGradientKernel(Problem<T, Pattern> p) {
  __shared__ TileOperands operands;
  const Place queries = QueriesOfBlock(p);
  if (queries.remaining() <= 0) return;
  Tile d_q = {};
  for (Place keys = p.FirstKeysOf(queries); keys.first < p.KeysSeenByTile(queries);
       keys.first += kTileSize) {
    const Recomputed tile = Recompute<Transposed::kNo>(operands, p, queries, keys);
    AddWeightedRows(operands, tile.d_scores, p.SliceAt(p.k, keys), d_q);
  }
  p.SliceAt(p.d_q, queries).Write(d_q);
}

template <typename T, typename Pattern>
__global__ void __launch_bounds__(kBlockThreads, 1) KeyValueGradientKernel(Problem<T, Pattern> p) {
  __shared__ TileOperands operands;
  const Place keys = KeysOfBlock(p);
  if (keys.remaining() <= 0) return;
  Tile d_k = {}, d_v = {};
  for (int member = 0; member < p.group_size(); ++member) {
    Place queries = {p.pattern.Queries(keys.span.sequence), keys.head * p.group_size() + member,
                     p.pattern.FirstQuerySeeing(keys)};
    for (; queries.remaining() > 0; queries.first += kTileSize) {
      if (p.pattern.FirstKeySeenBy(queries, 0) >= keys.first + kTileSize) break;
      const Recomputed tile = Recompute<Transposed::kYes>(operands, p, queries, keys);
      AddWeightedRows(operands, tile.weights, p.SliceAt(p.d_out, queries), d_v);
      AddWeightedRows(operands, tile.d_scores, p.SliceAt(p.q, queries), d_k);
    }
  }
  p.SliceAt(p.d_k, keys).Write(d_k);
  p.SliceAt(p.d_v, keys).Write(d_v);
}

template <typename T, typename Pattern>
Problem<T, Pattern> ProblemOf(const Pattern& pattern, const AttentionCall& call) {
  const auto key_dim = static_cast<int>(call.shape.head_dim),
             value_dim = static_cast<int>(call.shape.value_dim);
  return {.pattern = pattern,
          .heads = static_cast<int>(call.shape.heads),
          .kv_heads = static_cast<int>(call.shape.kv_heads),
          .scale = call.shape.scale,
          .q = {call.in.q, key_dim},
          .k = {call.in.k, key_dim},
          .v = {call.in.v, value_dim},
          .out = {call.out, value_dim},
          .d_out = {call.d_out, value_dim},
          .d_q = {call.d_in.q, key_dim},
          .d_k = {call.d_in.k, key_dim},
          .d_v = {call.d_in.v, value_dim},
          .sinks = call.shape.sinks.Row<float>(),
          .log_sum_exp = call.log_sum_exp.Row<float>()};
}

// The call is not empty. Its shape gives the batch and the heads, and the pattern the lengths.
template <typename Pattern>
void Run(Device& device, const Pattern& pattern, const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  const int64_t widest =
      call.backward() ? std::max(shape.head_dim, shape.value_dim) : shape.value_dim;
  const auto tiles_of = [&](int64_t heads, int64_t longest) -> Grid {
    return {shape.batch * heads * CeilDiv(longest, kTileSize), kBlockThreads,
            CeilDiv(widest, kTileSize)};
  };
  const Grid of_queries = tiles_of(shape.heads, pattern.longest_queries);
  const Grid of_keys = tiles_of(shape.kv_heads, pattern.longest_keys);
  WithType(call.out.dtype, [&]<typename T>(Type<T>) {
    Problem<T, Pattern> problem = ProblemOf<T>(pattern, call);
    if (!call.backward()) return Launch(device, ForwardKernel<T, Pattern>, of_queries, problem);
    const int64_t count = call.log_sum_exp.size();
    problem.out_dot_gradient = static_cast<float*>(device.Scratch(count * sizeof(float)));
    Launch(device, OutDotGradientKernel<T, Pattern>, WarpForEach(device, count), problem);
    Launch(device, QueryGradientKernel<T, Pattern>, of_queries, problem);
    Launch(device, KeyValueGradientKernel<T, Pattern>, of_keys, problem);
  });
}

}  // namespace starmoe::cuda::tiled_attention
