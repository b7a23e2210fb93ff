#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

class Attentions final : public AttentionKernels {
  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    for (int64_t b = 0; b < shape.batch; ++b) {
      for (int64_t h = 0; h < shape.heads; ++h) {
        const Qkv head = Head(shape, in, b, h);
        for (int64_t i = 0; i < shape.queries; ++i) {
          const Weights w = WeightsOfQuery(head, i);
          Set(log_sum_exp, b * shape.heads + h, i, w.log_sum_exp);
          Define(QueryHead(shape, out, b, h).Rows(i, 1), [&](int64_t, int64_t d) {
            return Sum(w.p.size(), [&](int64_t j) { return w.p[j] * Get(head.v, j, d); });
          });
        }
      }
    }
  }

  // The exact gradient, which the inputs determine without the saved results.
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View /*out*/,
                         View /*log_sum_exp*/, View d_out, const Qkv& d_in) override {
    const int64_t dim = shape.head_dim, sharing = shape.heads / shape.kv_heads;
    for (int64_t b = 0; b < shape.batch; ++b) {
      for (int64_t first = 0; first < shape.heads; first += sharing) {
        std::vector<double> d_k(shape.keys * dim), d_v(shape.keys * dim);
        for (int64_t h = first; h < first + sharing; ++h) {
          HeadBackward(Head(shape, in, b, h), QueryHead(shape, d_out, b, h),
                       QueryHead(shape, d_in.q, b, h), d_k, d_v);
        }
        const Qkv d_head = Head(shape, d_in, b, first);
        Define(d_head.k, [&](int64_t j, int64_t d) { return d_k[j * dim + d]; });
        Define(d_head.v, [&](int64_t j, int64_t d) { return d_v[j * dim + d]; });
      }
    }
  }

  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    reference::PackedAttention(shape, in, dropout, out, log_sum_exp);
  }

  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View /*out*/, View /*log_sum_exp*/, View d_out,
                               const Qkv& d_in) override {
    reference::PackedAttentionBackward(shape, in, dropout, d_out, d_in);
  }

  void Rope(View x, View table, Transposed form) override {
    const int64_t half = table.cols / 2;
    const double sign = form == Transposed::kYes ? -1 : 1;
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t head = 0; head < x.cols; head += table.cols) {
        for (int64_t i = 0; i < half; ++i) {
          const double cos = Get(table, t % table.rows, i);
          const double sin = sign * Get(table, t % table.rows, half + i);
          const double a = Get(x, t, head + i), b = Get(x, t, head + half + i);
          Set(x, t, head + i, a * cos - b * sin);
          Set(x, t, head + half + i, b * cos + a * sin);
        }
      }
    }
  }

  static View QueryHead(const AttentionShape& shape, View x, int64_t b, int64_t h) {
    return x.Rows(b * shape.queries, shape.queries).Columns(h * shape.head_dim, shape.head_dim);
  }

  // What query head h of sequence b reads.
  static Qkv Head(const AttentionShape& shape, const Qkv& x, int64_t b, int64_t h) {
    const int64_t first = h / (shape.heads / shape.kv_heads) * shape.head_dim;
    return {QueryHead(shape, x.q, b, h),
            x.k.Rows(b * shape.keys, shape.keys).Columns(first, shape.head_dim),
            x.v.Rows(b * shape.keys, shape.keys).Columns(first, shape.head_dim)};
  }

  struct Weights {
    std::vector<double> p;  // One for each key that the query sees.
    double log_sum_exp;
  };

  static Weights WeightsOfQuery(const Qkv& head, int64_t i) {
    const int64_t visible = head.k.rows - head.q.rows + i + 1;
    std::vector<double> p(visible);
    for (int64_t j = 0; j < visible; ++j) p[j] = Dot(head.q, i, head.k, j) / std::sqrt(head.q.cols);
    const double log_sum_exp = LogSumExp(p);
    for (double& score : p) score = std::exp(score - log_sum_exp);
    return {p, log_sum_exp};
  }

  // Writes d_q and adds to d_k and d_v, which are [keys, head_dim].
  static void HeadBackward(const Qkv& head, View d_out, View d_q, std::vector<double>& d_k,
                           std::vector<double>& d_v) {
    const int64_t dim = head.q.cols;
    for (int64_t i = 0; i < head.q.rows; ++i) {
      const std::vector<double> p = WeightsOfQuery(head, i).p;
      const auto d_p = [&](int64_t j) { return Dot(d_out, i, head.v, j); };
      const double mean_d_p = Sum(p.size(), [&](int64_t j) { return p[j] * d_p(j); });
      std::vector<double> d_query(dim);
      for (int64_t j = 0; j < std::ssize(p); ++j) {
        const double d_product = p[j] * (d_p(j) - mean_d_p) / std::sqrt(dim);
        for (int64_t d = 0; d < dim; ++d) {
          d_query[d] += d_product * Get(head.k, j, d);
          d_k[j * dim + d] += d_product * Get(head.q, i, d);
          d_v[j * dim + d] += p[j] * Get(d_out, i, d);
        }
      }
      Define(d_q.Rows(i, 1), [&](int64_t, int64_t d) { return d_query[d]; });
    }
  }
};

}  // namespace

std::unique_ptr<AttentionKernels> NewAttentionKernels() { return std::make_unique<Attentions>(); }

}  // namespace starmoe::reference
