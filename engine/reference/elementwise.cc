#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

class Elementwise final : public ElementwiseKernels {
  void Copy(View from, View to, Write write) override {
    Define(to, [&](int64_t i, int64_t j) { return Get(from, i, j); }, write);
  }

  void Add(View a, View b, View y) override {
    Define(y, [&](int64_t i, int64_t j) { return Get(a, i, j) + Get(b, i, j); });
  }

  // A gated unit's output, and its slopes by the two inputs.
  struct Gated {
    double y, by_gate, by_up;
  };

  static Gated GatedAt(const Glu& glu, double gate, double up) {
    const double limit = glu.limit, g = std::min(gate, limit);
    const double u = std::clamp(up, -limit, limit) + glu.shift;
    const double inner = g * (glu.linear + glu.cubic * g * g), sigmoid = Sigmoid(inner);
    const double rise = sigmoid * Sigmoid(-inner) * (glu.linear + 3.0 * glu.cubic * g * g);
    const double opened = glu.is_sigmoid ? sigmoid : g * sigmoid;
    const double slope = glu.is_sigmoid ? rise : sigmoid + g * rise;
    return {u * opened, gate > limit ? 0 : u * slope, std::abs(up) > limit ? 0 : opened};
  }

  void GatedUnit(const Glu& glu, View gate_up, View y, View used_rows) override {
    Define(y.Rows(0, RowsInUse(y.rows, used_rows)), [&](int64_t i, int64_t j) {
      return GatedAt(glu, Get(gate_up, i, j), Get(gate_up, i, y.cols + j)).y;
    });
  }

  void GatedUnitBackward(const Glu& glu, View gate_up, View d_y, View d_gate_up,
                         View used_rows) override {
    for (int64_t i = 0; i < RowsInUse(d_y.rows, used_rows); ++i) {
      for (int64_t j = 0; j < d_y.cols; ++j) {
        const Gated unit = GatedAt(glu, Get(gate_up, i, j), Get(gate_up, i, d_y.cols + j));
        Set(d_gate_up, i, j, Get(d_y, i, j) * unit.by_gate);
        Set(d_gate_up, i, d_y.cols + j, Get(d_y, i, j) * unit.by_up);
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

  void CumulativeSum(Scan scan, View x, View y) override {
    Define(y, [&](int64_t i, int64_t j) {
      const int64_t own = scan.axis == 0 ? i : j;
      return Sum(scan.axis == 0 ? x.rows : x.cols, [&](int64_t other) {
        if (scan.reversed ? other < own : other > own) return 0.0;
        return scan.axis == 0 ? Get(x, other, j) : Get(x, i, other);
      });
    });
  }

  void Tril(View x, View y) override {
    Define(y, [&](int64_t i, int64_t j) { return j <= i ? Get(x, i, j) : 0; });
  }

  static double Evaluate(UnaryOp op, double x) {
    if (op == UnaryOp::kExp) return std::exp(x);
    if (op == UnaryOp::kLog) return std::log(x);
    if (op == UnaryOp::kSqrt) return std::sqrt(x);
    if (op == UnaryOp::kLogSigmoid) return -std::log1p(std::exp(-x));
    if (op == UnaryOp::kNormalCdf) return NormalCdf(x);
    if (op == UnaryOp::kTanh) return std::tanh(x);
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

}  // namespace

std::unique_ptr<ElementwiseKernels> NewElementwiseKernels() {
  return std::make_unique<Elementwise>();
}

}  // namespace starmoe::reference
