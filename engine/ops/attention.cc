#include "engine/ops/attention.h"

#include <cmath>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

Qkv Unpack(const Tensor& qkv, const HeadLayout& layout) {
  STARMOE_CHECK(qkv.cols() == layout.packed_width(), "{} is not {} wide", ToString(qkv.shape()),
                layout.packed_width());
  const int64_t queries = layout.query_width(), keys = layout.key_width();
  const View all = qkv.view();
  return {all.Columns(0, queries), all.Columns(queries, keys),
          all.Columns(queries + keys, layout.value_width())};
}

Tensor Rotated(Tensor qkv, const Tensor& table, const HeadLayout& layout, RotaryPairs pairs,
               Transposed form) {
  qkv = Writable(std::move(qkv));
  qkv.backend().attention().Rope(qkv.view().Columns(0, layout.query_width() + layout.key_width()),
                                 layout.head_dim, pairs, table.view(), form);
  return qkv;
}

// The result views the terms' tensors.
AttentionShape AttentionShapeOf(int64_t batch, int64_t queries, int64_t keys, const HeadLayout& n,
                                const AttentionTerms& terms) {
  AttentionShape shape{batch,      queries,          keys,       n.heads, n.kv_heads,
                       n.head_dim, terms.is_one_off, n.value_dim};
  if (terms.scale > 0) shape.scale = static_cast<float>(terms.scale);
  shape.first_keys = ViewOrNull(terms.first_keys);
  shape.sinks = ViewOrNull(terms.sinks);
  STARMOE_CHECK((!terms.first_keys || terms.first_keys.size() == batch * queries) &&
                (!terms.sinks || terms.sinks.size() == n.heads));
  return shape;
}

// A sink takes its weight from the output, so its gradient sums -weight * (out . d_out).
Tensor SinkGradient(const AttentionShape& s, const Tensor& sinks, const Tensor& out,
                    const Tensor& log_sum_exp, const Tensor& d_out) {
  const Tensor products = Cast(out, DType::kF32) * Cast(d_out, DType::kF32);
  const Tensor dots = Sum(products.Slice(0, {out.rows() * s.heads, s.value_dim}), 1);
  Tensor by_pairs = Tensor::Full(out.device(), {s.heads, s.heads}, 0);
  for (int64_t first = 0; first < dots.size(); first += s.heads * s.queries) {
    const Tensor weights = Exp(sinks.Detached().Slice(0, {s.heads, 1}) -
                               log_sum_exp.Slice(first, {s.heads, s.queries}));
    by_pairs = by_pairs - MatMul(weights, dots.Slice(first, {s.queries, s.heads}));
  }
  return Sum(by_pairs * Identity(out.device(), s.heads), 0).Slice(0, {s.heads});
}

// Returns the output and the log-sum-exp.
std::pair<Tensor, Tensor> Attend(const Tensor& qkv, const AttentionShape& shape, const Qkv& in) {
  const Tensor out =
      Tensor::Empty(qkv.device(), {qkv.rows(), shape.heads * shape.value_dim}, qkv.dtype());
  const Tensor log_sum_exp =
      Tensor::Empty(qkv.device(), {shape.batch * shape.heads, shape.queries});
  qkv.backend().attention().Attention(shape, in, out.view(), log_sum_exp.view());
  return {out, log_sum_exp};
}

}  // namespace

Tensor RopeTable(Device& device, int64_t positions, std::span<const double> frequencies,
                 double magnitude) {
  const int64_t half = std::ssize(frequencies), head_dim = 2 * half;
  std::vector<float> table(positions * head_dim);
  for (int64_t i = 0; i < half; ++i) {
    for (int64_t position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) * frequencies[i];
      table[position * head_dim + i] = static_cast<float>(magnitude * std::cos(angle));
      table[position * head_dim + half + i] = static_cast<float>(magnitude * std::sin(angle));
    }
  }
  return Tensor::FromFloats(device, {positions, head_dim}, table);
}

Tensor Rope(Tensor qkv, const Tensor& table, const HeadLayout& layout, RotaryPairs pairs) {
  STARMOE_CHECK(qkv.cols() == layout.packed_width() &&
                    pairs.first + table.cols() <= layout.head_dim && qkv.rows() % table.rows() == 0,
                "a table of {} for {}", ToString(table.shape()), ToString(qkv.shape()));
  const std::shared_ptr<Gradient> to = qkv.gradient();
  Tensor y = Rotated(std::move(qkv), table, layout, pairs, Transposed::kNo);
  Record(y, {to}, [to, table, layout, pairs](Tensor d_y) {
    to->Add(Rotated(std::move(d_y), table, layout, pairs, Transposed::kYes));
  });
  return y;
}

Tensor CausalAttention(const Tensor& qkv, int64_t sequences, const HeadLayout& layout,
                       const AttentionTerms& terms) {
  STARMOE_CHECK(qkv.rows() % sequences == 0, "{} rows in {} sequences", qkv.rows(), sequences);
  const int64_t length = qkv.rows() / sequences;
  const AttentionShape shape = AttentionShapeOf(sequences, length, length, layout, terms);
  const std::pair<Tensor, Tensor> saved = Attend(qkv, shape, Unpack(qkv, layout));
  Tensor out = saved.first;
  Record(out, {qkv.gradient(), terms.sinks.gradient()},
         [qkv, saved, shape, layout, terms](const Tensor& d_out) {
           if (const auto& to = terms.sinks.gradient())
             to->Add(SinkGradient(shape, terms.sinks, saved.first, saved.second, d_out));
           if (!qkv.gradient()) return;
           Tensor d_qkv = qkv.EmptyLike();
           qkv.backend().attention().AttentionBackward(shape, Unpack(qkv, layout),
                                                       saved.first.view(), saved.second.view(),
                                                       d_out.view(), Unpack(d_qkv, layout));
           qkv.gradient()->Add(std::move(d_qkv));
         });
  return out;
}

Tensor CachedAttention(const Tensor& qkv, const Tensor& cache, int64_t position,
                       const HeadLayout& layout, const AttentionTerms& terms) {
  const int64_t keys = position + qkv.rows(), width = layout.key_width();
  STARMOE_CHECK(keys <= cache.rows() && cache.cols() == width + layout.value_width(),
                "{} keys in a cache of {}", keys, ToString(cache.shape()));
  const View q = Unpack(qkv, layout).q, seen = cache.view().Rows(0, keys);
  qkv.backend().elementwise().Copy(qkv.view().Columns(q.cols, cache.cols()),
                                   seen.Rows(position, qkv.rows()), Write::kReplace);
  return Attend(qkv, AttentionShapeOf(1, qkv.rows(), keys, layout, terms),
                {q, seen.Columns(0, width), seen.Columns(width, layout.value_width())})
      .first;
}

Tensor PackedAttention(const Tensor& qkv, const Sequences& sequences, const HeadLayout& layout,
                       const Dropout& dropout) {
  STARMOE_CHECK(sequences.starts() && qkv.rows() == sequences.ids().size() &&
                layout.heads == layout.kv_heads);
  const PackedShape shape{sequences.starts().view(), sequences.rows_each(), layout.heads,
                          layout.head_dim};
  const Tensor saved = Tensor::Empty(qkv.device(), {qkv.rows(), layout.query_width()}, qkv.dtype());
  const Tensor log_sum_exp = Tensor::Empty(qkv.device(), {layout.heads * qkv.rows()});
  qkv.backend().attention().PackedAttention(shape, Unpack(qkv, layout), dropout.mask(),
                                            saved.view(), log_sum_exp.view());
  Tensor out = saved;
  // `shape` only views the starts, so they are captured too.
  Record(out, {qkv.gradient()}, [=, starts = sequences.starts()](const Tensor& d_out) {
    Tensor d_qkv = qkv.EmptyLike();
    qkv.backend().attention().PackedAttentionBackward(shape, Unpack(qkv, layout), dropout.mask(),
                                                      saved.view(), log_sum_exp.view(),
                                                      d_out.view(), Unpack(d_qkv, layout));
    qkv.gradient()->Add(std::move(d_qkv));
  });
  return out;
}

}  // namespace starmoe
