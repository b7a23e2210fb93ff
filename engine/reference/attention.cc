#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

// What one query head of one sequence reads.
struct AttendingHead {
  AttendingHead(const AttentionShape& s, const Qkv& all, int64_t b, int64_t h)
      : in(Of(s, all, b, h)),
        scale(s.scale),
        first_keys(s.first_keys ? s.first_keys.Columns(b * s.queries, s.queries) : View()),
        sink(s.sinks ? Get(s.sinks, 0, h) : -kInfinity) {}

  static Qkv Of(const AttentionShape& s, const Qkv& x, int64_t b, int64_t h) {
    const int64_t shared = h / (s.heads / s.kv_heads);
    return {x.q.Rows(b * s.queries, s.queries).Columns(h * s.head_dim, s.head_dim),
            x.k.Rows(b * s.keys, s.keys).Columns(shared * s.head_dim, s.head_dim),
            x.v.Rows(b * s.keys, s.keys).Columns(shared * s.value_dim, s.value_dim)};
  }

  struct Weights {
    std::vector<double> p;  // One for each key up to the query's own; 0 for one that it cannot see.
    double log_sum_exp;
  };

  Weights WeightsOfQuery(int64_t i) const {
    std::vector<double> p(in.k.rows - in.q.rows + i + 1, -kInfinity);
    for (int64_t j = first_keys ? Index(first_keys, 0, i) : 0; j < std::ssize(p); ++j) {
      p[j] = Dot(in.q, i, in.k, j) * scale;
    }
    const double log_sum_exp = LogSumExp({LogSumExp(p), sink});
    for (double& score : p) score = std::exp(score - log_sum_exp);
    return {p, log_sum_exp};
  }

  // Writes d_q, and adds to d_k and d_v, which have a row for each key.
  void Backward(View d_out, View d_q, std::vector<double>& d_k, std::vector<double>& d_v) const {
    for (int64_t i = 0; i < in.q.rows; ++i) {
      const std::vector<double> p = WeightsOfQuery(i).p;
      const auto d_p = [&](int64_t j) { return Dot(d_out, i, in.v, j); };
      const double mean_d_p = Sum(p.size(), [&](int64_t j) { return p[j] * d_p(j); });
      std::vector<double> d_query(in.q.cols);
      for (int64_t j = 0; j < std::ssize(p); ++j) {
        const double d_product = p[j] * (d_p(j) - mean_d_p) * scale;
        for (int64_t d = 0; d < in.k.cols; ++d) {
          d_query[d] += d_product * Get(in.k, j, d);
          d_k[j * in.k.cols + d] += d_product * Get(in.q, i, d);
        }
        for (int64_t d = 0; d < in.v.cols; ++d) d_v[j * in.v.cols + d] += p[j] * Get(d_out, i, d);
      }
      Define(d_q.Rows(i, 1), [&](int64_t, int64_t d) { return d_query[d]; });
    }
  }

  Qkv in;
  double scale;
  View first_keys;
  double sink;
};

class Attentions final : public AttentionKernels {
  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    for (int64_t b = 0; b < shape.batch; ++b) {
      for (int64_t h = 0; h < shape.heads; ++h) {
        const AttendingHead head(shape, in, b, h);
        for (int64_t i = 0; i < shape.queries; ++i) {
          const AttendingHead::Weights w = head.WeightsOfQuery(i);
          Set(log_sum_exp, b * shape.heads + h, i, w.log_sum_exp);
          Define(OutputHead(shape, out, b, h).Rows(i, 1), [&](int64_t, int64_t d) {
            return Sum(w.p.size(), [&](int64_t j) { return w.p[j] * Get(head.in.v, j, d); });
          });
        }
      }
    }
  }

  // The exact gradient, which the inputs determine without the saved results.
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View /*out*/,
                         View /*log_sum_exp*/, View d_out, const Qkv& d_in) override {
    const int64_t sharing = shape.heads / shape.kv_heads;
    for (int64_t b = 0; b < shape.batch; ++b) {
      for (int64_t first = 0; first < shape.heads; first += sharing) {
        std::vector<double> d_k(shape.keys * shape.head_dim), d_v(shape.keys * shape.value_dim);
        for (int64_t h = first; h < first + sharing; ++h) {
          AttendingHead(shape, in, b, h)
              .Backward(OutputHead(shape, d_out, b, h), AttendingHead::Of(shape, d_in, b, h).q, d_k,
                        d_v);
        }
        const Qkv d_head = AttendingHead::Of(shape, d_in, b, first);
        Define(d_head.k, [&](int64_t j, int64_t d) { return d_k[j * shape.head_dim + d]; });
        Define(d_head.v, [&](int64_t j, int64_t d) { return d_v[j * shape.value_dim + d]; });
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

  void Rope(View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form) override {
    const int64_t half = table.cols / 2;
    const double sign = form == Transposed::kYes ? -1 : 1;
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t first = pairs.first; first < x.cols; first += head_dim) {
        for (int64_t i = 0; i < half; ++i) {
          const double cos = Get(table, t % table.rows, i);
          const double sin = sign * Get(table, t % table.rows, half + i);
          const int64_t one = first + (pairs.adjacent ? 2 * i : i);
          const int64_t other = one + (pairs.adjacent ? 1 : half);
          const double a = Get(x, t, one), b = Get(x, t, other);
          Set(x, t, one, a * cos - b * sin);
          Set(x, t, other, b * cos + a * sin);
        }
      }
    }
  }

  static View OutputHead(const AttentionShape& shape, View x, int64_t b, int64_t h) {
    return x.Rows(b * shape.queries, shape.queries).Columns(h * shape.value_dim, shape.value_dim);
  }
};

}  // namespace

std::unique_ptr<AttentionKernels> NewAttentionKernels() { return std::make_unique<Attentions>(); }

}  // namespace starmoe::reference
