#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"
#include "engine/cpu/tile_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// Scores exist for one tile at a time, which stays in the level-2 cache.
constexpr int64_t kQueryTile = 64;
constexpr int64_t kKeyTile = 512;

// Multiples of the query tile come first, so that oneDNN sees few distinct shapes.
int64_t KeyTileSize(int64_t remaining) {
  return remaining < kQueryTile ? remaining
                                : std::min(kKeyTile, remaining / kQueryTile * kQueryTile);
}

// One head of one sequence.
View HeadOf(View all, const AttentionShape& shape, int64_t sequence, int64_t head) {
  const int64_t length = all.rows / shape.batch;
  return all.Rows(sequence * length, length).Columns(head * shape.head_dim, shape.head_dim);
}

// oneDNN's fastest kernels want operands without gaps.
View Packed(View tile, Scratch& scratch) {
  const View packed = scratch.Matrix(tile.dtype, tile.rows, tile.cols);
  CopyTile(tile, packed);
  return packed;
}

float ScoreScale(View q) { return 1 / std::sqrt(static_cast<float>(q.cols)); }

// Attends a tile of queries, the first at `position`, to the keys up to each. The online softmax
// rescales what it has summed whenever a larger score turns up.
template <typename T>
void Attend(View q, int64_t position, View k, View v, View out, float* log_sum_exp) {
  thread_local Scratch score_memory, weight_memory, sum_memory;
  const float scale = ScoreScale(q);
  const View sums = sum_memory.Matrix(DType::kF32, q.rows, q.cols);
  float largest[kQueryTile], total[kQueryTile];

  for (int64_t first = 0, count = 0; first < position + q.rows; first += count) {
    count = KeyTileSize(position + q.rows - first);
    const View scores = score_memory.Matrix(DType::kF32, q.rows, count);
    const View weights = weight_memory.Matrix(q.dtype, q.rows, count);
    TileMatMul(q, Transposed::kNo, k.Rows(first, count), Transposed::kYes, scores, Write::kReplace);
    for (int64_t r = 0; r < q.rows; ++r) {
      const int64_t visible = std::clamp<int64_t>(position + r + 1 - first, 0, count);
      const float tile_largest = RowMax(scores.Row<float>(r), visible);
      if (first == 0) {
        largest[r] = tile_largest;
        total[r] = 0;
      } else if (tile_largest > largest[r]) {
        const float shrink = std::exp(scale * (largest[r] - tile_largest));
        ScaleRow(sums.Row<float>(r), shrink, sums.Row<float>(r), q.cols);
        total[r] *= shrink;
        largest[r] = tile_largest;
      }
      total[r] += ExpRow(scores.Row<float>(r), scale, largest[r], weights.Row<T>(r), visible);
      std::fill(weights.Row<T>(r) + visible, weights.Row<T>(r) + count, T{});
    }
    TileMatMul(weights, Transposed::kNo, v.Rows(first, count), Transposed::kNo, sums,
               first == 0 ? Write::kReplace : Write::kAdd);
  }
  for (int64_t r = 0; r < q.rows; ++r) {
    ScaleRow(sums.Row<float>(r), 1 / total[r], out.Row<T>(r), q.cols);
    log_sum_exp[r] = scale * largest[r] + std::log(total[r]);
  }
}

// Rebuilds the tile's weights from log_sum_exp. Writes d.q, and adds to the fp32 d.k and d.v.
template <typename T>
void AttendBackward(const Qkv& in, int64_t position, View out, const float* log_sum_exp, View d_out,
                    const Qkv& d) {
  thread_local Scratch score_memory, d_weight_memory, weight_memory, d_score_memory, d_q_memory;
  const int64_t rows = in.q.rows;
  const Vector scale = Splat(ScoreScale(in.q));
  const View d_q = d_q_memory.Matrix(DType::kF32, rows, in.q.cols);

  for (int64_t first = 0, count = 0; first < position + rows; first += count) {
    count = KeyTileSize(position + rows - first);
    const View k = in.k.Rows(first, count), v = in.v.Rows(first, count);
    const View scores = score_memory.Matrix(DType::kF32, rows, count);
    const View d_weights = d_weight_memory.Matrix(DType::kF32, rows, count);
    const View weights = weight_memory.Matrix(k.dtype, rows, count);
    const View d_scores = d_score_memory.Matrix(k.dtype, rows, count);
    TileMatMul(in.q, Transposed::kNo, k, Transposed::kYes, scores, Write::kReplace);
    TileMatMul(d_out, Transposed::kNo, v, Transposed::kYes, d_weights, Write::kReplace);
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t visible = std::clamp<int64_t>(position + r + 1 - first, 0, count);
      const Vector shift = Splat(log_sum_exp[r]);
      const Vector mean = Splat(Dot(out.Row<T>(r), d_out.Row<T>(r), out.cols));
      const float *score = scores.Row<float>(r), *d_weight = d_weights.Row<float>(r);
      T *weight = weights.Row<T>(r), *d_score = d_scores.Row<T>(r);
      for (int64_t i = 0; i < count; i += kLanes) {
        const auto seen = hn::FirstN(Floats(), std::clamp<int64_t>(visible - i, 0, kLanes));
        // With enormous scores, the rounding of log_sum_exp alone could make a weight overflow.
        const Vector log_p =
            hn::Min(hn::MulSub(Load(score + i, count - i), scale, shift), Splat(0));
        const Vector p = hn::IfThenElseZero(seen, Exp(log_p));
        const Vector centred = hn::Sub(Load(d_weight + i, count - i), mean);
        Store(p, weight + i, count - i);
        Store(hn::Mul(hn::Mul(p, scale), centred), d_score + i, count - i);
      }
    }
    TileMatMul(weights, Transposed::kYes, d_out, Transposed::kNo, d.v.Rows(first, count),
               Write::kAdd);
    TileMatMul(d_scores, Transposed::kYes, in.q, Transposed::kNo, d.k.Rows(first, count),
               Write::kAdd);
    TileMatMul(d_scores, Transposed::kNo, k, Transposed::kNo, d_q,
               first == 0 ? Write::kReplace : Write::kAdd);
  }
  CopyTile(d_q, d.q);
}

template <typename T>
void RotateHead(T* x, const float* angles, int64_t half, float direction) {
  for (int64_t i = 0; i < half; i += kLanes) {
    const Vector cos = Load(angles + i, half - i);
    const Vector sin = hn::Mul(Load(angles + half + i, half - i), Splat(direction));
    const Vector a = Load(x + i, half - i), b = Load(x + half + i, half - i);
    Store(hn::NegMulAdd(b, sin, hn::Mul(a, cos)), x + i, half - i);
    Store(hn::MulAdd(a, sin, hn::Mul(b, cos)), x + half + i, half - i);
  }
}

class CpuAttention final : public AttentionKernels {
 public:
  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    ParallelJobs(shape.batch * shape.heads, [&](int64_t job) HWY_ATTR {
      thread_local Scratch q_memory, k_memory, v_memory;
      const int64_t sequence = job / shape.heads, head = job % shape.heads;
      const int64_t kv_head = head / (shape.heads / shape.kv_heads);
      const View q = Packed(HeadOf(in.q, shape, sequence, head), q_memory);
      const View k = Packed(HeadOf(in.k, shape, sequence, kv_head), k_memory);
      const View v = Packed(HeadOf(in.v, shape, sequence, kv_head), v_memory);
      WithElement(q.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t first = 0; first < q.rows; first += kQueryTile) {
          const int64_t rows = std::min(kQueryTile, q.rows - first);
          Attend<T>(q.Rows(first, rows), shape.keys - shape.queries + first, k, v,
                    HeadOf(out, shape, sequence, head).Rows(first, rows),
                    log_sum_exp.Row<float>(job) + first);
        }
      });
    });
  }

  // A job takes all the query heads that share a key head, so no two add to the same gradient.
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    const int64_t group = shape.heads / shape.kv_heads;
    ParallelJobs(shape.batch * shape.kv_heads, [&](int64_t job) HWY_ATTR {
      thread_local Scratch q_memory, k_memory, v_memory, d_out_memory, d_k_memory, d_v_memory;
      const int64_t sequence = job / shape.kv_heads, kv_head = job % shape.kv_heads;
      const View k = Packed(HeadOf(in.k, shape, sequence, kv_head), k_memory);
      const View v = Packed(HeadOf(in.v, shape, sequence, kv_head), v_memory);
      const View d_k = d_k_memory.Matrix(DType::kF32, k.rows, k.cols);
      const View d_v = d_v_memory.Matrix(DType::kF32, v.rows, v.cols);
      ZeroTile(d_k);
      ZeroTile(d_v);
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        for (int64_t first = 0; first < shape.queries; first += kQueryTile) {
          const auto tile = [&](View all) {
            return HeadOf(all, shape, sequence, head)
                .Rows(first, std::min(kQueryTile, shape.queries - first));
          };
          WithElement(k.dtype, [&]<typename T>() HWY_ATTR {
            AttendBackward<T>({Packed(tile(in.q), q_memory), k, v}, first, tile(out),
                              log_sum_exp.Row<float>(sequence * shape.heads + head) + first,
                              Packed(tile(d_out), d_out_memory), {tile(d_in.q), d_k, d_v});
          });
        }
      }
      CopyTile(d_k, HeadOf(d_in.k, shape, sequence, kv_head));
      CopyTile(d_v, HeadOf(d_in.v, shape, sequence, kv_head));
    });
  }

  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    cpu::PackedAttention(shape, in, dropout, out, log_sum_exp);
  }

  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    cpu::PackedAttentionBackward(shape, in, dropout, out, log_sum_exp, d_out, d_in);
  }

  void Rope(View x, View table, Transposed form) override {
    ParallelRows(x.dtype, x.rows, x.cols, [&]<typename T>(int64_t t) HWY_ATTR {
      const float* angles = table.Row<float>(t % table.rows);
      for (int64_t column = 0; column < x.cols; column += table.cols) {
        RotateHead(x.Row<T>(t) + column, angles, table.cols / 2, form == Transposed::kYes ? -1 : 1);
      }
    });
  }
};

AttentionKernels* NewAttention() { return new CpuAttention; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewAttentionKernels, NewAttention)
#endif
