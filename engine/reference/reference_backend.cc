#include "engine/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <new>
#include <numeric>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "engine/reference/elements.h"
#include "engine/reference/encoder.h"

namespace starmoe::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<double> RowOf(View x, int64_t row) {
  std::vector<double> values(x.cols);
  for (int64_t j = 0; j < x.cols; ++j) values[j] = Get(x, row, j);
  return values;
}

class Products final : public GemmKernels {
  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    const int64_t depth = a_form == Transposed::kYes ? a.rows : a.cols;
    const auto product = [&](int64_t i, int64_t j) {
      return Sum(depth, [&](int64_t k) { return At(a, a_form, i, k) * At(b, b_form, k, j); });
    };
    Define(c, product, write);
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    for (int64_t g = 0; g < groups.count(); ++g) {
      Gemm(Group(a, groups, g), Transposed::kNo, Stacked(b, groups, g), b_form, Group(c, groups, g),
           Write::kReplace);
    }
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    for (int64_t g = 0; g < groups.count(); ++g) {
      Gemm(Group(a, groups, g), Transposed::kYes, Group(b, groups, g), Transposed::kNo,
           Stacked(c, groups, g), write);
    }
  }

  static double At(View x, Transposed form, int64_t i, int64_t j) {
    return form == Transposed::kYes ? Get(x, j, i) : Get(x, i, j);
  }
  static View Group(View x, const Groups& groups, int64_t g) {
    const int64_t first = Index(groups.offsets, 0, g);
    return x.Rows(first, Index(groups.offsets, 0, g + 1) - first);
  }
  static View Stacked(View x, const Groups& groups, int64_t g) {
    const int64_t rows = x.rows / groups.count();
    return x.Rows(g * rows, rows);
  }
};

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

class Norms final : public NormKernels {
  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      const double r = 1 / std::sqrt(Dot(x, t, x, t) / x.cols + eps);
      Set(inverse_rms, t, 0, r);
      for (int64_t d = 0; d < x.cols; ++d) Set(y, t, d, Get(x, t, d) * r * Get(weight, 0, d));
    }
  }

  void AddRmsNorm(View a, View b, View sum, View weight, float eps, View y,
                  View inverse_rms) override {
    Define(sum, [&](int64_t t, int64_t d) { return Get(a, t, d) + Get(b, t, d); });
    RmsNorm(sum, weight, eps, y, inverse_rms);
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    const auto normed = [&](int64_t t, int64_t d) { return Get(x, t, d) * Get(inverse_rms, t, 0); };
    for (int64_t t = 0; t < x.rows; ++t) {
      const auto d_normed = [&](int64_t d) { return Get(d_y, t, d) * Get(weight, 0, d); };
      const double along = Sum(x.cols, [&](int64_t d) { return d_normed(d) * normed(t, d); });
      for (int64_t d = 0; d < x.cols; ++d) {
        const double across = d_normed(d) - normed(t, d) * along / x.cols;
        Set(d_x, t, d, across * Get(inverse_rms, t, 0), d_x_write);
      }
    }
    const auto over_rows = [&](int64_t, int64_t d) {
      return Sum(x.rows, [&](int64_t t) { return Get(d_y, t, d) * normed(t, d); });
    };
    Define(d_weight, over_rows, Write::kAdd);
  }

  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    reference::LayerNorm(x, weight, bias, eps, y, moments);
  }

  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    reference::LayerNormBackward(x, weight, moments, d_y, d_x, d_x_write, d_weight, d_bias);
  }
};

class Elementwise final : public ElementwiseKernels {
  void Copy(View from, View to, Write write) override {
    Define(to, [&](int64_t i, int64_t j) { return Get(from, i, j); }, write);
  }

  void Add(View a, View b, View y) override {
    Define(y, [&](int64_t i, int64_t j) { return Get(a, i, j) + Get(b, i, j); });
  }

  void SwiGlu(View gate_up, View y, View used_rows) override {
    Define(y.Rows(0, RowsInUse(y.rows, used_rows)), [&](int64_t i, int64_t j) {
      const double gate = Get(gate_up, i, j), up = Get(gate_up, i, y.cols + j);
      return gate * Sigmoid(gate) * up;
    });
  }

  void SwiGluBackward(View gate_up, View d_y, View d_gate_up, View used_rows) override {
    for (int64_t i = 0; i < RowsInUse(d_y.rows, used_rows); ++i) {
      for (int64_t j = 0; j < d_y.cols; ++j) {
        const double gate = Get(gate_up, i, j), up = Get(gate_up, i, d_y.cols + j);
        const double slope = Sigmoid(gate) + gate * Sigmoid(gate) * Sigmoid(-gate);
        Set(d_gate_up, i, j, Get(d_y, i, j) * slope * up);
        Set(d_gate_up, i, d_y.cols + j, Get(d_y, i, j) * gate * Sigmoid(gate));
      }
    }
  }

  void Fill(View y, float value) override {
    Define(y, [&](int64_t, int64_t) { return value; });
  }

  void Draw(const Noise& noise, View sequence, View position, View y) override {
    Define(y, [&](int64_t t, int64_t c) {
      return noise.At(Index(sequence, 0, t), Index(position, 0, t), c, y.cols);
    });
  }

  void Unary(UnaryOp op, View x, View y) override {
    Define(y, [&](int64_t i, int64_t j) { return Evaluate(op, Get(x, i, j)); });
  }

  void Binary(BinaryOp op, View a, View b, View y) override {
    Define(y, [&](int64_t i, int64_t j) {
      return Evaluate(op, Get(a, i % a.rows, j % a.cols), Get(b, i % b.rows, j % b.cols));
    });
  }

  void Reduce(ReduceOp op, View x, View y) override {
    Define(y, [&](int64_t row, int64_t col) {
      double sum = 0, largest = -kInfinity;
      for (int64_t i = row; i < x.rows; i += y.rows) {
        for (int64_t j = col; j < x.cols; j += y.cols) {
          sum += Get(x, i, j);
          largest = std::max(largest, Get(x, i, j));
        }
      }
      return op == ReduceOp::kSum ? sum : largest;
    });
  }

  void Softmax(View x, View y, View log_sum_exp) override {
    for (int64_t i = 0; i < x.rows; ++i) {
      const double normalizer = LogSumExp(RowOf(x, i));
      Set(log_sum_exp, i, 0, normalizer);
      for (int64_t j = 0; j < x.cols; ++j) Set(y, i, j, std::exp(Get(x, i, j) - normalizer));
    }
  }

  void Tril(View x, View y) override {
    Define(y, [&](int64_t i, int64_t j) { return j <= i ? Get(x, i, j) : 0; });
  }

  static double Evaluate(UnaryOp op, double x) {
    if (op == UnaryOp::kExp) return std::exp(x);
    if (op == UnaryOp::kLog) return std::log(x);
    if (op == UnaryOp::kSqrt) return std::sqrt(x);
    if (op == UnaryOp::kLogSigmoid) return -std::log1p(std::exp(-x));
    if (op == UnaryOp::kNormalCdf) return std::erfc(-x / std::sqrt(2.0)) / 2;
    STARMOE_CHECK(op == UnaryOp::kSigmoid);
    return Sigmoid(x);
  }

  static double Evaluate(BinaryOp op, double a, double b) {
    if (op == BinaryOp::kAdd) return a + b;
    if (op == BinaryOp::kSubtract) return a - b;
    if (op == BinaryOp::kMultiply) return a * b;
    if (op == BinaryOp::kDivide) return a / b;
    if (op == BinaryOp::kMaximum) return std::max(a, b);
    STARMOE_CHECK(op == BinaryOp::kGreater);
    return a > b ? 1 : 0;
  }
};

// Indices from the highest score to the lowest.
std::vector<int64_t> Ranking(std::vector<double> scores) {
  for (double& score : scores) score = std::isnan(score) ? -kInfinity : score;
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  return order;
}

class Routing final : public RoutingKernels {
  void TopK(View scores, int64_t k, View mask) override {
    for (int64_t t = 0; t < scores.rows; ++t) {
      const std::vector<int64_t> order = Ranking(RowOf(scores, t));
      for (int64_t rank = 0; rank < scores.cols; ++rank) Set(mask, t, order[rank], rank < k);
    }
  }

  void TopKOfColumns(View scores, int64_t k, View mask) override {
    for (int64_t e = 0; e < scores.cols; ++e) {
      std::vector<double> column(scores.rows);
      for (int64_t t = 0; t < scores.rows; ++t) column[t] = Get(scores, t, e);
      const std::vector<int64_t> order = Ranking(column);
      for (int64_t rank = 0; rank < scores.rows; ++rank) Set(mask, order[rank], e, rank < k);
    }
  }

  void BuildPlan(View mask, const PlanViews& plan) override {
    Define(plan.token_of_row, [](int64_t, int64_t) { return -1; });
    Define(plan.row_of, [](int64_t, int64_t) { return -1; });
    int32_t row = 0;
    for (int64_t e = 0; e < mask.cols; ++e) {
      Index(plan.offsets, 0, e) = row;
      for (int64_t t = 0; t < mask.rows; ++t) {
        if (Get(mask, t, e) == 0) continue;
        Index(plan.token_of_row, 0, row) = t;
        Index(plan.row_of, t, e) = row++;
      }
    }
    Index(plan.offsets, 0, mask.cols) = row;
  }

  void GatherRows(View x, View index, View y, View used_rows) override {
    Define(y.Rows(0, RowsInUse(y.rows, used_rows)), [&](int64_t i, int64_t d) {
      return Index(index, 0, i) == -1 ? 0 : Get(x, Index(index, 0, i), d);
    });
  }

  void ScatterAddRows(View x, View index, View y) override {
    const auto arriving = [&](int64_t row, int64_t d) {
      return Sum(x.rows, [&](int64_t i) { return Index(index, 0, i) == row ? Get(x, i, d) : 0; });
    };
    Define(y, arriving, Write::kAdd);
  }

  void Combine(View x, View row_of, View weights, View y, Write write) override {
    const auto mixture = [&](int64_t t, int64_t d) {
      return Sum(row_of.cols, [&](int64_t e) {
        const int64_t row = Index(row_of, t, e);
        return row == -1 ? 0 : (weights ? Get(weights, t, e) : 1) * Get(x, row, d);
      });
    };
    Define(y, mixture, write);
  }

  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    for (int64_t t = 0; t < row_of.rows; ++t) {
      for (int64_t e = 0; e < row_of.cols; ++e) {
        const int64_t row = Index(row_of, t, e);
        Set(d_weights, t, e, row == -1 ? 0 : Dot(d_y, t, x, row));
        if (row == -1) continue;
        for (int64_t d = 0; d < x.cols; ++d) Set(d_x, row, d, Get(weights, t, e) * Get(d_y, t, d));
      }
    }
  }
};

class Losses final : public LossKernels {
  void CrossEntropy(View logits, View targets, float gradient_scale, View losses) override {
    for (int64_t t = 0; t < logits.rows; ++t) {
      const int64_t target = Index(targets, 0, t);
      const std::vector<double> row = RowOf(logits, t);
      const double normalizer = LogSumExp(row);
      Set(losses, 0, t, target == -1 ? 0 : normalizer - row[target]);
      if (gradient_scale == 0) continue;
      Define(logits.Rows(t, 1), [&](int64_t, int64_t j) {
        return target == -1 ? 0 : gradient_scale * (std::exp(row[j] - normalizer) - (j == target));
      });
    }
  }
};

class Optimizers final : public OptimizerKernels {
  void AddSquares(View x, View total) override { Set(total, 0, 0, Dot(x, 0, x, 0), Write::kAdd); }

  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    const double norm = std::sqrt(Get(squares, 0, 0));
    if (!std::isfinite(norm)) return;
    const double scale = step.clip_norm > 0 ? std::min(1.0, step.clip_norm / (norm + 1e-6)) : 1;
    for (int64_t i = 0; i < weight.cols; ++i) {
      const double g = Get(gradient, 0, i) * scale;
      const double m = step.beta1 * Get(mean, 0, i) + step.one_minus_beta1 * g;
      const double v = step.beta2 * Get(variance, 0, i) + step.one_minus_beta2 * g * g;
      const double w = Get(weight, 0, i) * step.decay -
                       step.step_size * m / (std::sqrt(v) * step.variance_scale + step.eps);
      Set(mean, 0, i, m);
      Set(variance, 0, i, v);
      Set(weight, 0, i, w);
      if (rounded) Set(rounded, 0, i, w);
    }
  }
};

class ReferenceBackend final : public Backend {
  std::string Description() const override { return "reference, double precision"; }
  bool HasNativeBf16() const override { return false; }
  int64_t AvailableBytes() const override { return std::numeric_limits<int64_t>::max(); }
  int64_t LogitChunkElements() const override { return 1 << 16; }

  void* Allocate(int64_t bytes) override { return operator new(bytes, kAlignment, std::nothrow); }
  void Free(void* data, int64_t /*bytes*/) noexcept override { operator delete(data, kAlignment); }

  void Upload(const void* host, void* device, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(device));
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(device), bytes, static_cast<std::byte*>(host));
  }
  void Synchronize() override {}

  GemmKernels& gemm() override { return gemm_; }
  AttentionKernels& attention() override { return attention_; }
  NormKernels& norm() override { return norm_; }
  ElementwiseKernels& elementwise() override { return elementwise_; }
  EncoderKernels& encoder() override { return *encoder_; }
  RoutingKernels& routing() override { return routing_; }
  LossKernels& loss() override { return loss_; }
  OptimizerKernels& optimizer() override { return optimizer_; }

  static constexpr std::align_val_t kAlignment{256};

  Products gemm_;
  Attentions attention_;
  Norms norm_;
  Elementwise elementwise_;
  std::unique_ptr<EncoderKernels> encoder_ = NewEncoderKernels();
  Routing routing_;
  Losses loss_;
  Optimizers optimizer_;
};

}  // namespace
}  // namespace starmoe::reference

namespace starmoe {

std::unique_ptr<Backend> NewReferenceBackend() {
  return std::make_unique<reference::ReferenceBackend>();
}

}  // namespace starmoe
