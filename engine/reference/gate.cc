#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

std::vector<double> SoftmaxOf(std::vector<double> scores) {
  const double normalizer = LogSumExp(scores);
  for (double& score : scores) score = std::exp(score - normalizer);
  return scores;
}

// The gradient of the scores of the softmax `p`, for element e.
double ThroughSoftmax(const std::vector<double>& p, const std::vector<double>& d_p, int64_t e) {
  return p[e] * (d_p[e] - Sum(std::ssize(p), [&](int64_t j) { return p[j] * d_p[j]; }));
}

class Gates final : public GateKernels {
  void GateGemm(View a, Transposed a_form, View b, Transposed b_form, View c,
                Write write) override {
    NewGemmKernels()->Gemm(a, a_form, b, b_form, c, write);
  }

  void SelectTopK(const TopKRule& rule, View scores, View mask, View weights, View sums) override {
    if (rule.k > 0) NewRoutingKernels()->TopK(scores, rule.k, mask);
    std::vector<double> totals(scores.cols);
    for (int64_t t = 0; t < scores.rows; ++t) {
      const std::vector<double> p = SoftmaxOf(RowOf(scores, t));
      const double selected = Sum(scores.cols, [&](int64_t e) { return p[e] * Get(mask, t, e); });
      for (int64_t e = 0; e < scores.cols; ++e) {
        totals[e] += p[e];
        Set(weights, t, e, rule.normalized ? p[e] * Get(mask, t, e) / selected : p[e]);
      }
    }
    Define(sums, [&](int64_t row, int64_t e) {
      return row == 0 ? rule.sum_scale * totals[e]
                      : Sum(mask.rows, [&](int64_t t) { return Get(mask, t, e); });
    });
  }

  void SelectTopKBackward(const TopKRule& rule, View scores, View weights, View d_weights,
                          View d_sums, View d_scores, Write write) override {
    for (int64_t t = 0; t < scores.rows; ++t) {
      const std::vector<double> p = SoftmaxOf(RowOf(scores, t)), w = RowOf(weights, t);
      const std::vector<double> zeros(scores.cols);
      const std::vector<double> d_w = d_weights ? RowOf(d_weights, t) : zeros,
                                d_p = d_sums ? RowOf(d_sums, 0) : zeros;
      for (int64_t e = 0; e < scores.cols; ++e) {
        Set(d_scores, t, e, ThroughSoftmax(w, d_w, e) + rule.sum_scale * ThroughSoftmax(p, d_p, e),
            write);
      }
    }
  }

  void HebbianSums(View x, View basis, View sums) override {
    for (int64_t e = 0; e < basis.rows; ++e) {
      std::vector<double> y(x.rows);
      for (int64_t t = 0; t < x.rows; ++t) y[t] = Dot(x, t, basis, e);
      Define(sums.Rows(e, 1), [&](int64_t, int64_t d) {
        return Sum(x.rows, [&](int64_t t) { return y[t] * Get(x, t, d); });
      });
    }
  }

  void HebbianUpdate(const HebbianStep& step, View sums, View basis, View next) override {
    for (int64_t e = 0; e < basis.rows; ++e) {
      std::vector<double> products(e + 1), row = RowOf(basis, e);
      for (int64_t j = 0; j <= e; ++j) products[j] = step.share * Dot(sums, e, basis, j);
      const double variance = std::max<double>(products[e], HebbianStep::kLeastVariance);
      for (int64_t d = 0; d < basis.cols; ++d) {
        const double change = step.share * Get(sums, e, d) -
                              Sum(e + 1, [&](int64_t j) { return products[j] * Get(basis, j, d); });
        row[d] += step.rate * change / (step.scale_free ? variance : 1);
      }
      const double squares = Sum(basis.cols, [&](int64_t d) { return row[d] * row[d]; });
      const double norm = std::sqrt(std::max<double>(squares, HebbianStep::kLeastSquares));
      Define(next.Rows(e, 1), [&](int64_t, int64_t d) { return row[d] / norm; });
    }
  }
};

}  // namespace

std::unique_ptr<GateKernels> NewGateKernels() { return std::make_unique<Gates>(); }

}  // namespace starmoe::reference
