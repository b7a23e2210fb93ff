// The delta rule goes token by token. Its state's columns do not meet, so a few vectors of them
// stay in L1 for a whole sequence. Backward stores no state: given the errors and their gradients,
// the rows do not meet either, and further sweeps rebuild them.

#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/recurrence.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBandVectors = 4, kBandWidth = kBandVectors * kLanes;

// kBandWidth neighbouring columns of one row. Those beyond a matrix's edge are zero.
struct Band {
  Vector v[kBandVectors];

  static HWY_INLINE Band Of(const auto& vector_at) {
    return {{vector_at(0), vector_at(1), vector_at(2), vector_at(3)}};
  }
  static HWY_INLINE Band At(View x, int64_t row) {
    return Of([&](int64_t i) HWY_ATTR {
      return i * kLanes < x.cols ? Load(x.Row<float>(row) + i * kLanes, x.cols - i * kLanes)
                                 : Splat(0);
    });
  }
  HWY_INLINE void StoreAt(View x, int64_t row) const {
    for (int64_t i = 0; i < kBandVectors && i * kLanes < x.cols; ++i) {
      Store(v[i], x.Row<float>(row) + i * kLanes, x.cols - i * kLanes);
    }
  }
  HWY_INLINE Band Times(float factor) const {
    return Of([&](int64_t i) HWY_ATTR { return hn::Mul(v[i], Splat(factor)); });
  }
  HWY_INLINE Band Plus(float factor, const Band& other) const {
    return Of([&](int64_t i) HWY_ATTR { return hn::MulAdd(Splat(factor), other.v[i], v[i]); });
  }
};

// A band of columns of a matrix M, which starts at zero. A thread has one at a time.
class StateBand {
 public:
  explicit StateBand(int64_t rows) {
    thread_local Scratch scratch;
    ZeroTile(memory_ = scratch.Matrix(DType::kF32, rows, kBandWidth));
  }

  View Columns(int64_t count) const { return memory_.Columns(0, count); }

  // Returns M^T x.
  HWY_INLINE Band Read(const float* x) const {
    Band sum = Band::Of([](int64_t) HWY_ATTR { return Splat(0); });
    for (int64_t i = 0; i < memory_.rows; ++i)
      sum = sum.Plus(x[i], Row(memory_.Row<float>() + i * kBandWidth));
    return sum;
  }

  // Sets M = decay M + a b^T, and returns M^T x.
  HWY_INLINE Band Step(float decay, const float* a, const Band& b, const float* x) const {
    Band sum = Band::Of([](int64_t) HWY_ATTR { return Splat(0); });
    const int64_t rows = memory_.rows;
    auto* at = memory_.Row<float>();
    for (int64_t i = 0; i < rows; ++i, at += kBandWidth) {
      const Band row = Row(at).Times(decay).Plus(a[i], b);
      sum = sum.Plus(x[i], row);
#pragma GCC unroll 4
      for (int64_t j = 0; j < kBandVectors; ++j) StoreWhole(row.v[j], at + j * kLanes);
    }
    return sum;
  }

 private:
  static HWY_INLINE Band Row(const float* at) {
    return Band::Of([at](int64_t i) HWY_ATTR { return LoadWhole(at + i * kLanes); });
  }

  View memory_;
};

View BandOf(View x, int64_t first) {
  return x.Columns(first, std::min(kBandWidth, x.cols - first));
}

// One value head of one sequence.
class DeltaHead {
 public:
  DeltaHead(const DeltaRuleShape& shape, const DeltaRuleInputs& in, int64_t sequence, int64_t head)
      : shape_(shape), sequence_(sequence), head_(head), in_(Of(in)) {}

  DeltaRuleInputs Of(const DeltaRuleInputs& all) const {
    const int64_t key_head = head_ / (shape_.value_heads / shape_.key_heads);
    return {{Part(all.qkv.q, key_head, shape_.key_dim), Part(all.qkv.k, key_head, shape_.key_dim),
             Values(all.qkv.v)},
            Part(all.rate, head_, 1),
            Part(all.log_decay, head_, 1)};
  }
  View Values(View all) const { return Part(all, head_, shape_.value_dim); }

  // Computes the band of value columns from `first` on. `kept` is the head's state, or null.
  void Forward(int64_t first, View kept, View out, View errors) const {
    const auto& [q, k, v] = in_.qkv;
    const View values = BandOf(v, first);
    const StateBand state(k.cols);
    if (kept) CopyTile(BandOf(kept, first), state.Columns(values.cols));
    for (int64_t t = 0; t < shape_.length; ++t) {
      const float decay = Decay(t);
      const Band error = Band::At(values, t).Plus(-decay, state.Read(k.Row<float>(t)));
      error.StoreAt(BandOf(errors, first), t);
      state.Step(decay, k.Row<float>(t), error.Times(Rate(t)), q.Row<float>(t))
          .StoreAt(BandOf(out, first), t);
    }
    if (kept) CopyTile(state.Columns(values.cols), BandOf(kept, first));
  }

  // Adds to the gradients of q and k, and writes the others.
  void Backward(View out, View errors, View d_out, const DeltaRuleInputs& d_in) const {
    const View d_v = d_in.qkv.v;
    for (int64_t first = 0; first < d_v.cols; first += kBandWidth) {
      ChangeGradient(BandOf(d_out, first), BandOf(d_v, first));
    }
    // The gradient of a log-decay is the inner product of the state before it and that state's
    // gradient, which differs from the next one's by these two terms alone.
    double running = 0;
    for (int64_t t = shape_.length - 1; t >= 0; --t) {
      auto* row = d_v.Row<float>(t);
      *d_in.rate.Row<float>(t) = Dot(row, errors.Row<float>(t), d_v.cols);
      ScaleRow(row, Rate(t), row, d_v.cols);
      running += Dot(out.Row<float>(t), d_out.Row<float>(t), d_v.cols) -
                 Dot(row, in_.qkv.v.Row<float>(t), d_v.cols);
      if (t == 0 || Restarts(t)) running = 0;
      *d_in.log_decay.Row<float>(t) = static_cast<float>(running);
    }
    for (int64_t first = 0; first < shape_.key_dim; first += kBandWidth) {
      AddKeyGradients(first, errors, d_out, d_in.qkv);
    }
  }

 private:
  View Part(View x, int64_t head, int64_t width) const {
    return x.Rows(sequence_ * shape_.length, shape_.length).Columns(head * width, width);
  }
  bool Restarts(int64_t t) const {
    return shape_.positions.Row<int32_t>()[sequence_ * shape_.length + t] == 0;
  }
  float Rate(int64_t t) const { return *in_.rate.Row<float>(t); }
  float Decay(int64_t t) const {
    return t == shape_.length || Restarts(t) ? 0 : std::exp(*in_.log_decay.Row<float>(t));
  }

  // Writes a band of the gradient of rate * error.
  void ChangeGradient(View d_out, View d_change) const {
    const auto& [q, k, v] = in_.qkv;
    const StateBand d_state(k.cols);
    for (int64_t t = shape_.length - 1; t >= 0; --t) {
      const float* key = k.Row<float>(t);
      const Band d = d_state.Step(Decay(t + 1), q.Row<float>(t), Band::At(d_out, t), key);
      d.StoreAt(d_change, t);
      d_state.Step(1, key, d.Times(-Rate(t)), key);
    }
  }

  // Here the matrices are transposed, so a band is of key dimensions.
  void AddKeyGradients(int64_t first, View errors, View d_out, const Qkv& d_in) const {
    const View q = BandOf(in_.qkv.q, first), k = BandOf(in_.qkv.k, first);
    const View d_q = BandOf(d_in.q, first), d_k = BandOf(d_in.k, first);
    const StateBand d_state(errors.cols);
    for (int64_t t = shape_.length - 1; t >= 0; --t) {
      const float* error = errors.Row<float>(t);
      const Band d = d_state.Step(Decay(t + 1), d_out.Row<float>(t), Band::At(q, t), error);
      Band::At(d_k, t).Plus(Rate(t), d).StoreAt(d_k, t);
      d_state.Step(1, d_in.v.Row<float>(t), Band::At(k, t).Times(-1), error);
    }
    const StateBand state(errors.cols);
    for (int64_t t = 0; t < shape_.length; ++t) {
      const float decay = Decay(t);
      Band::At(d_k, t).Plus(-decay, state.Read(d_in.v.Row<float>(t))).StoreAt(d_k, t);
      const Band d = state.Step(decay, errors.Row<float>(t), Band::At(k, t).Times(Rate(t)),
                                d_out.Row<float>(t));
      Band::At(d_q, t).Plus(1, d).StoreAt(d_q, t);
    }
  }

  const DeltaRuleShape& shape_;
  int64_t sequence_, head_;
  DeltaRuleInputs in_;
};

class CpuRecurrence final : public RecurrenceKernels {
 public:
  void Convolution(View x, View weight, View positions, View y) override {
    Convolve(x, ByLag(weight), positions, /*direction=*/-1, y);
  }

  void ConvolutionBackward(View x, View weight, View positions, View d_y, View d_x,
                           View d_weight) override {
    Convolve(d_y, ByLag(weight), positions, /*direction=*/1, d_x);
    ParallelJobs(CeilDiv(x.cols, kBandWidth), [&](int64_t job) HWY_ATTR {
      const int64_t first = job * kBandWidth;
      const View inputs = BandOf(x, first), gradients = BandOf(d_y, first);
      const View sums = StateBand(weight.cols).Columns(inputs.cols);
      for (int64_t t = 0; t < x.rows; ++t) {
        const Band d = Band::At(gradients, t);
        for (int64_t lag = 0; lag < weight.cols && lag <= positions.Row<int32_t>()[t]; ++lag) {
          const Band input = Band::At(inputs, t - lag), sum = Band::At(sums, lag);
          Band::Of([&](int64_t i) HWY_ATTR {
            return hn::MulAdd(d.v[i], input.v[i], sum.v[i]);
          }).StoreAt(sums, lag);
        }
      }
      for (int64_t lag = 0; lag < weight.cols; ++lag) {
        for (int64_t c = 0; c < sums.cols; ++c)
          d_weight.Row<float>(first + c)[weight.cols - 1 - lag] += sums.Row<float>(lag)[c];
      }
    });
  }

  void DeltaRule(const DeltaRuleShape& shape, const DeltaRuleInputs& in, View state, View out,
                 View errors) override {
    const int64_t bands = CeilDiv(shape.value_dim, kBandWidth);
    ParallelJobs(shape.batch * shape.value_heads * bands, [&](int64_t job) HWY_ATTR {
      const int64_t index = job / bands;
      const DeltaHead head(shape, in, index / shape.value_heads, index % shape.value_heads);
      head.Forward(job % bands * kBandWidth,
                   state ? state.Rows(index * shape.key_dim, shape.key_dim) : state,
                   head.Values(out), head.Values(errors));
    });
  }

  // A job takes all the value heads that share a key head, so no two add to the same gradient.
  void DeltaRuleBackward(const DeltaRuleShape& shape, const DeltaRuleInputs& in, View out,
                         View errors, View d_out, const DeltaRuleInputs& d_in) override {
    const int64_t group = shape.value_heads / shape.key_heads;
    ParallelJobs(shape.batch * shape.key_heads, [&](int64_t job) HWY_ATTR {
      for (int64_t member = 0; member < group; ++member) {
        const DeltaHead head(shape, in, job / shape.key_heads,
                             job % shape.key_heads * group + member);
        const DeltaRuleInputs own = head.Of(d_in);
        if (member == 0) {
          ZeroTile(own.qkv.q);
          ZeroTile(own.qkv.k);
        }
        head.Backward(head.Values(out), head.Values(errors), head.Values(d_out), own);
      }
    });
  }

 private:
  // [W,C], with the weights of lag j in row j.
  View ByLag(View weight) {
    const View by_lag = weights_.Matrix(DType::kF32, weight.cols, weight.rows);
    for (int64_t at = 0; at < weight.size(); ++at) {
      by_lag.Row<float>(weight.cols - 1 - at % weight.cols)[at / weight.cols] =
          weight.Row<float>()[at];
    }
    return by_lag;
  }

  // Each row of y sums earlier rows of x, or in the direction 1, later ones.
  static void Convolve(View x, View by_lag, View positions, int64_t direction, View y) {
    ParallelRanges(y.rows, y.cols * by_lag.rows, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t t = begin; t < end; ++t) {
        int64_t lags = 1;
        for (; lags < by_lag.rows; ++lags) {
          const int64_t later = direction > 0 ? t + lags : t;
          if (later == y.rows || lags > positions.Row<int32_t>()[later]) break;
        }
        for (int64_t c = 0; c < y.cols; c += kLanes) {
          Vector sum = Splat(0);
          for (int64_t lag = 0; lag < lags; ++lag) {
            sum = hn::MulAdd(Load(by_lag.Row<float>(lag) + c, y.cols - c),
                             Load(x.Row<float>(t + direction * lag) + c, y.cols - c), sum);
          }
          Store(sum, y.Row<float>(t) + c, y.cols - c);
        }
      }
    });
  }

  Scratch weights_;
};

RecurrenceKernels* NewRecurrence() { return new CpuRecurrence; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewRecurrenceKernels, NewRecurrence)
#endif
