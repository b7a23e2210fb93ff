#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/elementwise.cc"
#include <hwy/foreach_target.h>

// This must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector Sigmoid(Vector x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
}

// The terms of a Glu's formula. SwiGLU itself has a shorter way to them.
template <bool kIsSwiGlu>
struct GluTerms {
  HWY_INLINE GluTerms(const Glu& glu, Vector raw_gate, Vector raw_up) : gate(raw_gate), up(raw_up) {
    if constexpr (kIsSwiGlu) {
      sigmoid = Sigmoid(gate);
    } else {
      // Unlike Min and Max, these comparisons let a NaN through.
      const Vector limit = Splat(glu.limit);
      gate = hn::IfThenElse(hn::Gt(gate, limit), limit, gate);
      up = hn::Add(hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySign(limit, up), up),
                   Splat(glu.shift));
      const Vector bend = hn::Mul(hn::Mul(gate, Splat(glu.cubic)), gate);
      sigmoid = Sigmoid(hn::Mul(gate, hn::Add(bend, Splat(glu.linear))));
      steepness = hn::MulAdd(bend, Splat(3), Splat(glu.linear));
      if (glu.is_sigmoid) gate = Splat(1);
    }
  }

  Vector gate, up, sigmoid;
  Vector steepness = Splat(1);  // The slope of the sigmoid's argument.
};

template <bool kIsSwiGlu, typename T>
void GatedRow(Glu glu, const T* gate_up, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const GluTerms<kIsSwiGlu> t(glu, Load(gate_up + i, n - i), Load(gate_up + n + i, n - i));
    Store(hn::Mul(hn::Mul(t.gate, t.up), t.sigmoid), y + i, n - i);
  }
}

template <bool kIsSwiGlu, typename T>
void GatedRowBackward(Glu glu, const T* gate_up, const T* d_y, T* d_gate_up, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector gate = Load(gate_up + i, n - i), up = Load(gate_up + n + i, n - i);
    const GluTerms<kIsSwiGlu> t(glu, gate, up);
    const Vector d = Load(d_y + i, n - i), opened = hn::Mul(t.gate, t.sigmoid);
    const Vector slope = hn::MulAdd(hn::Mul(opened, t.steepness), hn::Sub(Splat(1), t.sigmoid),
                                    !kIsSwiGlu && glu.is_sigmoid ? Splat(0) : t.sigmoid);
    Vector d_gate = hn::Mul(hn::Mul(d, t.up), slope), d_up = hn::Mul(d, opened);
    if constexpr (!kIsSwiGlu) {
      d_gate = hn::IfThenZeroElse(hn::Gt(gate, Splat(glu.limit)), d_gate);
      d_up = hn::IfThenZeroElse(hn::Gt(hn::Abs(up), Splat(glu.limit)), d_up);
    }
    Store(d_gate, d_gate_up + i, n - i);
    Store(d_up, d_gate_up + n + i, n - i);
  }
}

// Splits same-shaped views among the threads, by columns when there is a single long row.
template <typename Body, typename... Views>
void ForTiles(const Body& body, View first, Views... others) {
  if (first.rows == 1) {
    ParallelRanges(first.cols, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      body(first.Columns(begin, end - begin), others.Columns(begin, end - begin)...);
    });
  } else {
    ParallelRanges(first.rows, first.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      body(first.Rows(begin, end - begin), others.Rows(begin, end - begin)...);
    });
  }
}

// The op and the steps are template arguments, so that the compiler can vectorize the loop.
template <BinaryOp kOp, int kStepOfA, int kStepOfB>
void BroadcastRows(View a, View b, View y) {
  const auto apply = [](const float* from_a, const float* from_b, float* to, int64_t n) HWY_ATTR {
    for (int64_t c = 0; c < n; ++c) to[c] = Apply(kOp, from_a[c * kStepOfA], from_b[c * kStepOfB]);
  };
  const auto is_flat = [&](View x, int step) { return x.size() == (step == 1 ? y.size() : 1); };
  if (is_flat(a, kStepOfA) && is_flat(b, kStepOfB)) {
    return ParallelRanges(y.size(), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      apply(a.Row<float>() + begin * kStepOfA, b.Row<float>() + begin * kStepOfB,
            y.Row<float>() + begin, end - begin);
    });
  }
  ParallelRanges(y.rows, y.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t r = begin; r < end; ++r) {
      apply(a.Row<float>(a.rows == 1 ? 0 : r), b.Row<float>(b.rows == 1 ? 0 : r), y.Row<float>(r),
            y.cols);
    }
  });
}

template <BinaryOp kOp>
void Broadcast(View a, View b, View y) {
  const auto repeats = [&](View x) { return x.cols < y.cols || x.size() == 1; };
  if (repeats(a) && repeats(b)) return BroadcastRows<kOp, 0, 0>(a, b, y);
  if (repeats(b)) return BroadcastRows<kOp, 1, 0>(a, b, y);
  repeats(a) ? BroadcastRows<kOp, 0, 1>(a, b, y) : BroadcastRows<kOp, 1, 1>(a, b, y);
}

class CpuElementwise final : public ElementwiseKernels {
 public:
  void Copy(View from, View to, Write write) override {
    ForTiles([write](View source, View target) { CopyTile(source, target, write); }, from, to);
  }

  void Add(View a, View b, View y) override {
    ParallelRanges(y.size(), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      WithElement(y.dtype, [&]<typename T>() HWY_ATTR {
        AddRows(a.Row<T>() + begin, b.Row<T>() + begin, y.Row<T>() + begin, end - begin);
      });
    });
  }

  void GatedUnit(const Glu& glu, View gate_up, View y, View used_rows) override {
    const int64_t rows = RowsInUse(y.rows, used_rows);
    ParallelRows(y.dtype, rows, gate_up.cols, [&]<typename T>(int64_t r) HWY_ATTR {
      const auto row = glu == Glu() ? GatedRow<true, T> : GatedRow<false, T>;
      row(glu, gate_up.Row<T>(r), y.Row<T>(r), y.cols);
    });
  }

  void GatedUnitBackward(const Glu& glu, View gate_up, View d_y, View d_gate_up,
                         View used_rows) override {
    const int64_t rows = RowsInUse(d_y.rows, used_rows);
    ParallelRows(d_y.dtype, rows, gate_up.cols, [&]<typename T>(int64_t r) HWY_ATTR {
      const auto row = glu == Glu() ? GatedRowBackward<true, T> : GatedRowBackward<false, T>;
      row(glu, gate_up.Row<T>(r), d_y.Row<T>(r), d_gate_up.Row<T>(r), d_y.cols);
    });
  }

  void Fill(View y, float value) override {
    ParallelRanges(y.size(), 1, [&](int64_t begin, int64_t end) HWY_ATTR {
      auto* to = y.Row<float>();
      for (int64_t i = begin; i < end; i += kLanes) Store(Splat(value), to + i, end - i);
    });
  }

  void Draw(const Noise& noise, View sequence, View position, View y) override {
    ParallelRanges(y.rows, 32 * y.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t t = begin; t < end; ++t) {
        for (int64_t c = 0; c < y.cols; ++c) {
          y.Row<float>(t)[c] =
              noise.At(sequence.Row<int32_t>()[t], position.Row<int32_t>()[t], c, y.cols);
        }
      }
    });
  }

  void Unary(UnaryOp op, View x, View y) override {
    ParallelRanges(y.size(), 8, [&](int64_t begin, int64_t end) HWY_ATTR {
      const float* from = x.Row<float>();
      auto* to = y.Row<float>();
      if (op != UnaryOp::kSigmoid && op != UnaryOp::kTanh) {
        for (int64_t i = begin; i < end; ++i) to[i] = Apply(op, from[i]);
        return;
      }
      for (int64_t i = begin; i < end; i += kLanes) {
        const Vector v = Load(from + i, end - i);
        const Vector result = op == UnaryOp::kTanh ? hn::Tanh(Floats(), v) : Sigmoid(v);
        Store(hn::IfThenElse(hn::IsNaN(v), v, result), to + i, end - i);
      }
    });
  }

  void Binary(BinaryOp op, View a, View b, View y) override {
    switch (op) {
      case BinaryOp::kAdd:
        return Broadcast<BinaryOp::kAdd>(a, b, y);
      case BinaryOp::kSubtract:
        return Broadcast<BinaryOp::kSubtract>(a, b, y);
      case BinaryOp::kMultiply:
        return Broadcast<BinaryOp::kMultiply>(a, b, y);
      case BinaryOp::kDivide:
        return Broadcast<BinaryOp::kDivide>(a, b, y);
      case BinaryOp::kMaximum:
        return Broadcast<BinaryOp::kMaximum>(a, b, y);
      case BinaryOp::kGreater:
        return Broadcast<BinaryOp::kGreater>(a, b, y);
    }
  }

  // The total is a double, since a sum may run over every token of a batch.
  void Reduce(ReduceOp op, View x, View y) override {
    const double start = op == ReduceOp::kSum ? 0.0 : -HUGE_VAL;
    const auto join = [op](double total, double value) HWY_ATTR {
      return op == ReduceOp::kSum ? total + value : std::max(total, value);
    };
    const auto over = [&](View part) HWY_ATTR {
      return static_cast<float>(
          std::accumulate(part.Row<float>(), part.Row<float>() + part.size(), start, join));
    };
    if (y.cols == 1) {
      const int64_t each = x.rows / y.rows;
      return ParallelRanges(y.rows, 4 * each * x.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t r = begin; r < end; ++r) *y.Row<float>(r) = over(x.Rows(r * each, each));
      });
    }
    totals_.assign(y.cols, start);
    for (int64_t r = 0; r < x.rows; ++r) {
      std::transform(totals_.begin(), totals_.end(), x.Row<float>(r), totals_.begin(), join);
    }
    std::copy(totals_.begin(), totals_.end(), y.Row<float>());
  }

  void Softmax(View x, View y, View log_sum_exp) override {
    ParallelRanges(x.rows, 8 * x.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t r = begin; r < end; ++r) {
        const float largest = RowMax(x.Row<float>(r), x.cols);
        const float sum = ExpRow(x.Row<float>(r), 1, largest, y.Row<float>(r), x.cols);
        ScaleRow(y.Row<float>(r), 1 / sum, y.Row<float>(r), x.cols);
        *log_sum_exp.Row<float>(r) = largest + std::log(sum);
      }
    });
  }

  void CumulativeSum(Scan scan, View x, View y) override {
    const int64_t lines = scan.axis == 0 ? x.cols : x.rows,
                  length = scan.axis == 0 ? x.rows : x.cols;
    ParallelRanges(lines, 4 * length, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t line = begin; line < end; ++line) {
        double sum = 0;
        for (int64_t i = 0; i < length; ++i) {
          const int64_t along = scan.reversed ? length - 1 - i : i;
          const int64_t at = scan.axis == 0 ? along * x.cols + line : line * x.cols + along;
          y.Row<float>()[at] = static_cast<float>(sum += x.Row<float>()[at]);
        }
      }
    });
  }

  void Tril(View x, View y) override {
    for (int64_t r = 0; r < x.rows; ++r) {
      for (int64_t c = 0; c < x.cols; ++c) y.Row<float>(r)[c] = c <= r ? x.Row<float>(r)[c] : 0;
    }
  }

 private:
  std::vector<double> totals_;
};

ElementwiseKernels* NewElementwise() { return new CpuElementwise; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewElementwiseKernels, NewElementwise)
#endif
