#include "engine/ops/attention.h"

#include <cmath>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

Qkv Unpack(const Tensor& qkv, const HeadLayout& layout) {
  STARMOE_CHECK(qkv.cols() == layout.packed_width(), "{} is not {} wide", ToString(qkv.shape()),
                layout.packed_width());
  const int64_t queries = layout.query_width(), keys = layout.key_width();
  const View all = qkv.view();
  return {all.Columns(0, queries), all.Columns(queries, keys), all.Columns(queries + keys, keys)};
}

Tensor Rotated(Tensor qkv, const Tensor& table, const HeadLayout& layout, Transposed form) {
  qkv = Writable(std::move(qkv));
  qkv.backend().attention().Rope(qkv.view().Columns(0, layout.query_width() + layout.key_width()),
                                 table.view(), form);
  return qkv;
}

// Returns the output and the log-sum-exp.
std::pair<Tensor, Tensor> Attend(const Tensor& qkv, const AttentionShape& shape, const Qkv& in) {
  const Tensor out = Tensor::Empty(qkv.device(), {qkv.rows(), in.q.cols}, qkv.dtype());
  const Tensor log_sum_exp =
      Tensor::Empty(qkv.device(), {shape.batch * shape.heads, shape.queries});
  qkv.backend().attention().Attention(shape, in, out.view(), log_sum_exp.view());
  return {out, log_sum_exp};
}

}  // namespace

Tensor RopeTable(Device& device, int64_t positions, std::span<const double> frequencies) {
  const int64_t half = std::ssize(frequencies), head_dim = 2 * half;
  std::vector<float> table(positions * head_dim);
  for (int64_t i = 0; i < half; ++i) {
    for (int64_t position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) * frequencies[i];
      table[position * head_dim + i] = static_cast<float>(std::cos(angle));
      table[position * head_dim + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return Tensor::FromFloats(device, {positions, head_dim}, table);
}

Tensor Rope(Tensor qkv, const Tensor& table, const HeadLayout& layout) {
  STARMOE_CHECK(qkv.cols() == layout.packed_width() && table.cols() == layout.head_dim &&
                    qkv.rows() % table.rows() == 0,
                "a table of {} for {}", ToString(table.shape()), ToString(qkv.shape()));
  const std::shared_ptr<Gradient> to = qkv.gradient();
  Tensor y = Rotated(std::move(qkv), table, layout, Transposed::kNo);
  Record(y, {to}, [to, table, layout](Tensor d_y) {
    to->Add(Rotated(std::move(d_y), table, layout, Transposed::kYes));
  });
  return y;
}

Tensor CausalAttention(const Tensor& qkv, int64_t sequences, const HeadLayout& layout,
                       bool is_one_off) {
  STARMOE_CHECK(qkv.rows() % sequences == 0, "{} rows in {} sequences", qkv.rows(), sequences);
  const int64_t length = qkv.rows() / sequences;
  const AttentionShape shape{sequences,       length,          length,    layout.heads,
                             layout.kv_heads, layout.head_dim, is_one_off};
  const std::pair<Tensor, Tensor> saved = Attend(qkv, shape, Unpack(qkv, layout));
  Tensor out = saved.first;
  Record(out, {qkv.gradient()}, [qkv, saved, shape, layout](const Tensor& d_out) {
    Tensor d_qkv = qkv.EmptyLike();
    qkv.backend().attention().AttentionBackward(shape, Unpack(qkv, layout), saved.first.view(),
                                                saved.second.view(), d_out.view(),
                                                Unpack(d_qkv, layout));
    qkv.gradient()->Add(std::move(d_qkv));
  });
  return out;
}

Tensor CachedAttention(const Tensor& qkv, const Tensor& cache, int64_t position,
                       const HeadLayout& layout) {
  const int64_t keys = position + qkv.rows(), width = layout.key_width();
  STARMOE_CHECK(keys <= cache.rows() && cache.cols() == 2 * width, "{} keys in a cache of {}", keys,
                ToString(cache.shape()));
  const View q = Unpack(qkv, layout).q, seen = cache.view().Rows(0, keys);
  qkv.backend().elementwise().Copy(qkv.view().Columns(q.cols, 2 * width),
                                   seen.Rows(position, qkv.rows()), Write::kReplace);
  return Attend(qkv, {1, qkv.rows(), keys, layout.heads, layout.kv_heads, layout.head_dim},
                {q, seen.Columns(0, width), seen.Columns(width, width)})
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
