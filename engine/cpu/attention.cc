#include <absl/container/inlined_vector.h>

#include "engine/cpu/head_attention.h"
#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// One of the `heads` of one sequence. A null view stays null.
View HeadOf(View all, const AttentionShape& shape, int64_t sequence, int64_t head, int64_t heads) {
  const int64_t length = all.rows / shape.batch, width = all.cols / heads;
  return all ? all.Rows(sequence * length, length).Columns(head * width, width) : all;
}

AttentionMask CausalMask(const AttentionShape& shape, int64_t sequence) {
  return {/*causal=*/true, shape.scale,
          shape.first_keys ? shape.first_keys.Row<int32_t>() + sequence * shape.queries : nullptr};
}

// The operands of either direction. Those of backward are null in the forward pass.
struct Operands {
  Qkv in;
  View out, log_sum_exp, d_out;
  Qkv d_in;

  // `cut` takes a head from an operand.
  QueryHead Queries(const auto& cut, float* own_log_sum_exp) const {
    return {cut(in.q), cut(out), own_log_sum_exp, cut(d_out), cut(d_in.q)};
  }
  KeyHead Keys(const auto& cut) const { return {cut(in.k), cut(in.v), cut(d_in.k), cut(d_in.v)}; }

  QueryHead Queries(const AttentionShape& shape, int64_t sequence, int64_t head) const {
    QueryHead queries =
        Queries([&](View all) { return HeadOf(all, shape, sequence, head, shape.heads); },
                log_sum_exp.Row<float>(sequence * shape.heads + head));
    if (shape.sinks) queries.sink = shape.sinks.Row<float>() + head;
    return queries;
  }
  KeyHead Keys(const AttentionShape& shape, int64_t sequence, int64_t head) const {
    return Keys([&](View all) { return HeadOf(all, shape, sequence, head, shape.kv_heads); });
  }
};

// A job is one head of one sequence.
void AttendPacked(const PackedShape& shape, const DropoutMask& dropout, const Operands& all) {
  ParallelJobs(shape.batch() * shape.heads, [&](int64_t job) {
    const int32_t* start = shape.starts.Row<int32_t>() + job / shape.heads;
    const int64_t head = job % shape.heads;
    const auto cut = [&](View x) {
      return x ? x.Rows(start[0], start[1] - start[0])
                     .Columns(head * shape.head_dim, shape.head_dim)
               : x;
    };
    const QueryHead queries = all.Queries(
        cut, all.log_sum_exp.Row<float>() + start[0] * shape.heads + head * (start[1] - start[0]));
    const AttentionMask mask = {/*causal=*/false,
                                1 / std::sqrt(static_cast<float>(shape.head_dim)),
                                /*first_keys=*/nullptr,
                                dropout,
                                start[0],
                                static_cast<uint32_t>(head),
                                static_cast<uint32_t>(shape.heads)};
    all.d_out ? AttendHeadsBackward({&queries, 1}, all.Keys(cut), mask)
              : AttendHead(queries, all.Keys(cut), mask);
  });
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

template <typename T>
void RotateAdjacent(T* x, const float* angles, int64_t half, float direction) {
  for (int64_t i = 0; i < half; ++i) {
    const float a{x[2 * i]}, b{x[2 * i + 1]}, cos = angles[i], sin = direction * angles[half + i];
    x[2 * i] = static_cast<T>(a * cos - b * sin);
    x[2 * i + 1] = static_cast<T>(b * cos + a * sin);
  }
}

class CpuAttention final : public AttentionKernels {
 public:
  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    if (out.size() == 0) return;
    const Operands all = {in, out, log_sum_exp};
    ParallelJobs(shape.batch * shape.heads, [&](int64_t job) {
      const int64_t sequence = job / shape.heads, head = job % shape.heads;
      AttendHead(all.Queries(shape, sequence, head),
                 all.Keys(shape, sequence, head / (shape.heads / shape.kv_heads)),
                 CausalMask(shape, sequence));
    });
  }

  // A job takes all the query heads that share a key head, so no two add to the same gradient.
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    if (out.size() == 0) return;
    const Operands all = {in, out, log_sum_exp, d_out, d_in};
    const int64_t group = shape.heads / shape.kv_heads;
    ParallelJobs(shape.batch * shape.kv_heads, [&](int64_t job) {
      const int64_t sequence = job / shape.kv_heads, kv_head = job % shape.kv_heads;
      absl::InlinedVector<QueryHead, 8> heads;
      for (int64_t i = 0; i < group; ++i)
        heads.push_back(all.Queries(shape, sequence, kv_head * group + i));
      AttendHeadsBackward(heads, all.Keys(shape, sequence, kv_head), CausalMask(shape, sequence));
    });
  }

  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    AttendPacked(shape, dropout, {in, out, log_sum_exp});
  }

  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    AttendPacked(shape, dropout, {in, out, log_sum_exp, d_out, d_in});
  }

  void Rope(View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form) override {
    const float direction = form == Transposed::kYes ? -1 : 1;
    ParallelRows(x.dtype, x.rows, x.cols, [&]<typename T>(int64_t t) HWY_ATTR {
      const float* angles = table.Row<float>(t % table.rows);
      for (int64_t column = pairs.first; column < x.cols; column += head_dim) {
        pairs.adjacent ? RotateAdjacent(x.Row<T>(t) + column, angles, table.cols / 2, direction)
                       : RotateHead(x.Row<T>(t) + column, angles, table.cols / 2, direction);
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
