// A job is one head of one sequence. An encoder's sequences are short, so a tile of queries is
// scored against all the keys at once.

#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"
#include "engine/cpu/tile_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/packed_attention.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/dropout-inl.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueryTile = 64;

// Sequences are padded with zeros to a multiple of this. oneDNN then sees few distinct shapes, and
// a row of scores is whole vectors.
constexpr int64_t kGranule = 16;
static_assert(kGranule % kLanes == 0);

struct Head {
  Head(const PackedShape& shape, int64_t job)
      : heads(shape.heads),
        dim(shape.head_dim),
        index(job % heads),
        first_row(shape.starts.Row<int32_t>()[job / heads]),
        length(shape.starts.Row<int32_t>()[job / heads + 1] - first_row) {}

  View Of(View all) const { return all.Rows(first_row, length).Columns(index * dim, dim); }

  View PaddedCopyOf(View all, Scratch& scratch) const {
    const View padded = scratch.Matrix(all.dtype, RoundUp(length, kGranule), dim);
    CopyTile(Of(all), padded.Rows(0, length));
    ZeroTile(padded.Rows(length, padded.rows - length));
    return padded;
  }

  RowDropout DropoutOf(const DropoutMask& mask, int64_t query) const {
    return {mask, first_row + query, static_cast<uint32_t>(index), static_cast<uint32_t>(heads)};
  }

  float scale() const { return 1 / std::sqrt(static_cast<float>(dim)); }

  int64_t heads, dim, index, first_row, length;
};

// Turns one query's scores into weights that are yet to be divided by the total, which it returns.
template <typename T>
float WeighKeys(float* scores, const Head& head, RowDropout drop, T* weights, float* log_sum_exp) {
  const int64_t padded = RoundUp(head.length, kGranule);
  std::fill(scores + head.length, scores + padded, -INFINITY);
  const float largest = RowMax(scores, padded), scale = head.scale();
  Vector sum = Splat(0);
  for (int64_t i = 0; i < padded; i += kLanes) {
    const Vector p = Exp(hn::Mul(hn::Sub(LoadWhole(scores + i), Splat(largest)), Splat(scale)));
    sum = hn::Add(sum, p);
    StoreWhole(drop(p, i), weights + i);
  }
  const float total = SumOf(sum);
  *log_sum_exp = scale * largest + std::log(total);
  return total;
}

template <typename T>
void Attend(const Head& head, const Qkv& in, const DropoutMask& dropout, View out,
            float* log_sum_exp) {
  thread_local Scratch q_memory, k_memory, v_memory, score_memory, weight_memory, sum_memory;
  const View q = head.PaddedCopyOf(in.q, q_memory), k = head.PaddedCopyOf(in.k, k_memory);
  const View v = head.PaddedCopyOf(in.v, v_memory);
  for (int64_t first = 0; first < q.rows; first += kQueryTile) {
    const int64_t rows = std::min(kQueryTile, q.rows - first);
    const int64_t queries = std::min(rows, head.length - first);
    const View scores = score_memory.Matrix(DType::kF32, rows, k.rows);
    const View weights = weight_memory.Matrix(q.dtype, rows, k.rows);
    const View sums = sum_memory.Matrix(DType::kF32, rows, head.dim);
    float totals[kQueryTile];
    TileMatMul(q.Rows(first, rows), Transposed::kNo, k, Transposed::kYes, scores, Write::kReplace);
    for (int64_t r = 0; r < queries; ++r) {
      totals[r] = WeighKeys(scores.Row<float>(r), head, head.DropoutOf(dropout, first + r),
                            weights.Row<T>(r), log_sum_exp + first + r);
    }
    ZeroTile(weights.Rows(queries, rows - queries));
    TileMatMul(weights, Transposed::kNo, v, Transposed::kNo, sums, Write::kReplace);
    for (int64_t r = 0; r < queries; ++r) {
      ScaleRow(sums.Row<float>(r), 1 / totals[r], head.Of(out).Row<T>(first + r), head.dim);
    }
  }
}

// Rebuilds one query's weights, and finds the gradient of its scores before scaling. What it gives
// for padded keys is finite, and is multiplied only by zeros or into rows that are thrown away.
template <typename T>
void WeighKeysBackward(const float* scores, const float* d_weights, const Head& head,
                       RowDropout drop, float log_sum_exp, float out_dot_gradient, T* weights,
                       T* d_scores) {
  const Vector scale = Splat(head.scale());
  for (int64_t i = 0; i < RoundUp(head.length, kGranule); i += kLanes) {
    // With enormous scores, the rounding of log_sum_exp alone could make a weight overflow.
    const Vector p =
        Exp(hn::Min(hn::MulSub(LoadWhole(scores + i), scale, Splat(log_sum_exp)), Splat(0)));
    const Vector weight = drop(p, i);
    const Vector pull = hn::Mul(p, Splat(out_dot_gradient));
    StoreWhole(weight, weights + i);
    StoreWhole(hn::Mul(hn::MulSub(weight, LoadWhole(d_weights + i), pull), scale), d_scores + i);
  }
}

template <typename T>
void AttendBackward(const Head& head, const Qkv& in, const DropoutMask& dropout, View out,
                    const float* log_sum_exp, View d_out, const Qkv& d_in) {
  thread_local Scratch q_memory, k_memory, v_memory, d_y_memory, d_q_memory, d_k_memory, d_v_memory;
  thread_local Scratch score_memory, d_weight_memory, weight_memory, d_score_memory;
  const View q = head.PaddedCopyOf(in.q, q_memory), k = head.PaddedCopyOf(in.k, k_memory);
  const View v = head.PaddedCopyOf(in.v, v_memory), d_y = head.PaddedCopyOf(d_out, d_y_memory);
  const View d_k = d_k_memory.Matrix(DType::kF32, k.rows, head.dim);
  const View d_v = d_v_memory.Matrix(DType::kF32, k.rows, head.dim);
  for (int64_t first = 0; first < q.rows; first += kQueryTile) {
    const int64_t rows = std::min(kQueryTile, q.rows - first);
    const int64_t queries = std::min(rows, head.length - first);
    const View q_tile = q.Rows(first, rows), d_y_tile = d_y.Rows(first, rows);
    const View scores = score_memory.Matrix(DType::kF32, rows, k.rows);
    const View d_weights = d_weight_memory.Matrix(DType::kF32, rows, k.rows);
    const View weights = weight_memory.Matrix(q.dtype, rows, k.rows);
    const View d_scores = d_score_memory.Matrix(q.dtype, rows, k.rows);
    const View d_q = d_q_memory.Matrix(DType::kF32, rows, head.dim);
    TileMatMul(q_tile, Transposed::kNo, k, Transposed::kYes, scores, Write::kReplace);
    TileMatMul(d_y_tile, Transposed::kNo, v, Transposed::kYes, d_weights, Write::kReplace);
    for (int64_t r = 0; r < queries; ++r) {
      WeighKeysBackward(scores.Row<float>(r), d_weights.Row<float>(r), head,
                        head.DropoutOf(dropout, first + r), log_sum_exp[first + r],
                        Dot(head.Of(out).Row<T>(first + r), d_y_tile.Row<T>(r), head.dim),
                        weights.Row<T>(r), d_scores.Row<T>(r));
    }
    ZeroTile(weights.Rows(queries, rows - queries));
    ZeroTile(d_scores.Rows(queries, rows - queries));
    const Write write = first == 0 ? Write::kReplace : Write::kAdd;
    TileMatMul(weights, Transposed::kYes, d_y_tile, Transposed::kNo, d_v, write);
    TileMatMul(d_scores, Transposed::kYes, q_tile, Transposed::kNo, d_k, write);
    TileMatMul(d_scores, Transposed::kNo, k, Transposed::kNo, d_q, Write::kReplace);
    CopyTile(d_q.Rows(0, queries), head.Of(d_in.q).Rows(first, queries));
  }
  CopyTile(d_k.Rows(0, head.length), head.Of(d_in.k));
  CopyTile(d_v.Rows(0, head.length), head.Of(d_in.v));
}

void AttendAll(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
               View log_sum_exp) {
  ParallelJobs(shape.batch() * shape.heads, [&](int64_t job) HWY_ATTR {
    const Head head(shape, job);
    WithElement(out.dtype, [&]<typename T>() HWY_ATTR {
      Attend<T>(head, in, dropout, out, log_sum_exp.Row<float>(head.index) + head.first_row);
    });
  });
}

void AttendAllBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp, View d_out, const Qkv& d_in) {
  ParallelJobs(shape.batch() * shape.heads, [&](int64_t job) HWY_ATTR {
    const Head head(shape, job);
    WithElement(out.dtype, [&]<typename T>() HWY_ATTR {
      AttendBackward<T>(head, in, dropout, out, log_sum_exp.Row<float>(head.index) + head.first_row,
                        d_out, d_in);
    });
  });
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(AttendAll);
HWY_EXPORT(AttendAllBackward);

void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp) {
  HWY_DYNAMIC_DISPATCH(AttendAll)(shape, in, dropout, out, log_sum_exp);
}

void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View out, View log_sum_exp, View d_out, const Qkv& d_in) {
  HWY_DYNAMIC_DISPATCH(AttendAllBackward)(shape, in, dropout, out, log_sum_exp, d_out, d_in);
}

}  // namespace starmoe::cpu
#endif
