// The delta rule goes token by token. Its state's columns do not meet, so a warp keeps one in its
// registers for a whole sequence. Backward stores no state: given the errors and their gradients,
// the rows do not meet either, and further sweeps rebuild them.

#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

// Each row of y sums earlier rows of x, or in the direction 1, later ones.
__global__ void ConvolutionKernel(Matrix<float> x, Matrix<float> weight, const int32_t* positions,
                                  int direction, Matrix<float> y) {
  ForEachCell(y.rows, y.cols, [&](int64_t t, int64_t c) {
    float sum = 0;
    for (int64_t lag = 0; lag < weight.cols; ++lag) {
      const int64_t later = direction > 0 ? t + lag : t;
      if (later == y.rows || lag > positions[later]) break;
      sum += *weight.At(c, weight.cols - 1 - lag) * *x.At(t + direction * lag, c);
    }
    *y.At(t, c) = sum;
  });
}

// Row p of the partials, which is laid out as the weights are, sums every partials.rows-th token.
__global__ void ConvolutionWeightKernel(Matrix<float> x, const int32_t* positions,
                                        Matrix<float> d_y, Matrix<float> partials) {
  const int64_t taps = partials.cols / x.cols;
  ForEachCell(partials.rows * taps, x.cols, [&](int64_t job, int64_t c) {
    const int64_t part = job / taps, lag = job % taps;
    float sum = 0;
    for (int64_t t = part; t < x.rows; t += partials.rows) {
      if (lag <= positions[t]) sum += *d_y.At(t, c) * *x.At(t - lag, c);
    }
    *partials.At(part, c * taps + taps - 1 - lag) = sum;
  });
}

// A row or a column of a state, spread over a warp's lanes. It starts at zero.
struct StateLine {
  static constexpr int kShare = DeltaRuleShape::kMostDim / kWarpLanes;

  int length;
  float own[kShare] = {};

  // Calls body(element, its index in the line).
  template <typename Body>
  __device__ __forceinline__ void ForEachOwn(Body body) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (i * kWarpLanes + Lane() < length) body(own[i], i * kWarpLanes + Lane());
    }
  }

  __device__ __forceinline__ float Dot(const float* x) {
    float sum = 0;
    ForEachOwn([&](float value, int i) { sum += value * x[i]; });
    return WarpReduce<Sum>(sum);
  }

  // line = decay * line + factor * x
  __device__ __forceinline__ void Step(float decay, float factor, const float* x) {
    ForEachOwn([&](float& value, int i) { value = decay * value + factor * x[i]; });
  }
};

struct DeltaOperands {
  DeltaOperands(const DeltaRuleInputs& in)  // Implicit, so that a launch takes the views.
      : q(in.qkv.q), k(in.qkv.k), v(in.qkv.v), rate(in.rate), log_decay(in.log_decay) {}

  Matrix<float> q, k, v, rate, log_decay;
};

struct DeltaProblem {
  int64_t batch, length;
  int key_heads, value_heads, key_dim, value_dim;
  const int32_t* positions;
  DeltaOperands in;
  Matrix<float> out, errors;
};

// One value head of one sequence, whose tokens are the rows from `begin` to `end`.
struct DeltaHead {
  __device__ DeltaHead(const DeltaProblem& problem, int64_t head_of_batch)
      : p(problem),
        head(head_of_batch % p.value_heads),
        key_head(head / (p.value_heads / p.key_heads)),
        begin(head_of_batch / p.value_heads * p.length),
        end(begin + p.length) {}

  __device__ float* Keys(const Matrix<float>& x, int64_t t) const {
    return x.At(t, key_head * p.key_dim);
  }
  __device__ float* Values(const Matrix<float>& x, int64_t t) const {
    return x.At(t, head * p.value_dim);
  }
  __device__ float Rate(int64_t t) const { return *p.in.rate.At(t, head); }
  __device__ float Decay(int64_t t) const {
    return t == end || p.positions[t] == 0 ? 0 : expf(*p.in.log_decay.At(t, head));
  }

  const DeltaProblem& p;
  int64_t head, key_head, begin, end;
};

// A warp for each column of each state.
__global__ void DeltaRuleKernel(DeltaProblem p, Matrix<float> state) {
  for (const int64_t job : AmongWarps(p.batch * p.value_heads * p.value_dim)) {
    const DeltaHead h(p, job / p.value_dim);
    const int64_t j = job % p.value_dim, first_row = job / p.value_dim * p.key_dim;
    StateLine column{p.key_dim};
    if (state.data != nullptr)
      column.ForEachOwn([&](float& value, int i) { value = *state.At(first_row + i, j); });
    for (int64_t t = h.begin; t < h.end; ++t) {
      const float decay = h.Decay(t);
      const float error = h.Values(p.in.v, t)[j] - decay * column.Dot(h.Keys(p.in.k, t));
      column.Step(decay, h.Rate(t) * error, h.Keys(p.in.k, t));
      const float out = column.Dot(h.Keys(p.in.q, t));
      if (Lane() > 0) continue;
      h.Values(p.errors, t)[j] = error;
      h.Values(p.out, t)[j] = out;
    }
    if (state.data != nullptr)
      column.ForEachOwn([&](float value, int i) { *state.At(first_row + i, j) = value; });
  }
}

// A warp for each column. It leaves the gradient of rate * error in place of that of v.
__global__ void DeltaChangeGradientKernel(DeltaProblem p, Matrix<float> d_out, DeltaOperands d_in) {
  for (const int64_t job : AmongWarps(p.batch * p.value_heads * p.value_dim)) {
    const DeltaHead h(p, job / p.value_dim);
    const int64_t j = job % p.value_dim;
    StateLine d_column{p.key_dim};
    for (int64_t t = h.end - 1; t >= h.begin; --t) {
      d_column.Step(h.Decay(t + 1), h.Values(d_out, t)[j], h.Keys(p.in.q, t));
      const float d_change = d_column.Dot(h.Keys(p.in.k, t));
      d_column.Step(1, -h.Rate(t) * d_change, h.Keys(p.in.k, t));
      if (Lane() == 0) h.Values(d_in.v, t)[j] = d_change;
    }
  }
}

// A warp for each head. The gradient of a log-decay is the inner product of the state before it and
// that state's gradient, which differs from the next one's by `growth` alone.
__global__ void DeltaGateGradientKernel(DeltaProblem p, Matrix<float> d_out, DeltaOperands d_in) {
  for (const int64_t job : AmongWarps(p.batch * p.value_heads)) {
    const DeltaHead h(p, job);
    double running = 0;
    for (int64_t t = h.end - 1; t >= h.begin; --t) {
      float d_rate = 0, growth = 0;
      for (const int64_t j : AcrossWarp(p.value_dim)) {
        float& d_v = h.Values(d_in.v, t)[j];
        d_rate += d_v * h.Values(p.errors, t)[j];
        d_v *= h.Rate(t);
        growth += h.Values(p.out, t)[j] * h.Values(d_out, t)[j] - d_v * h.Values(p.in.v, t)[j];
      }
      d_rate = WarpReduce<Sum>(d_rate);
      running += WarpReduce<Sum>(growth);
      if (t == h.begin || p.positions[t] == 0) running = 0;
      if (Lane() > 0) continue;
      *d_in.rate.At(t, h.head) = d_rate;
      *d_in.log_decay.At(t, h.head) = static_cast<float>(running);
    }
  }
}

// A warp for each dimension of each key head, which takes that row of all its value heads' states.
__global__ void DeltaKeyGradientKernel(DeltaProblem p, Matrix<float> d_out, DeltaOperands d_in) {
  const int group = p.value_heads / p.key_heads;
  for (const int64_t job : AmongWarps(p.batch * p.key_heads * p.key_dim)) {
    const int64_t i = job % p.key_dim;
    for (int member = 0; member < group; ++member) {
      const DeltaHead h(p, job / p.key_dim * group + member);
      const auto write = [&](const Matrix<float>& to, int64_t t, float value, bool adds) {
        if (Lane() == 0) h.Keys(to, t)[i] = value + (adds ? h.Keys(to, t)[i] : 0);
      };
      StateLine d_row{p.value_dim}, row{p.value_dim};
      for (int64_t t = h.end - 1; t >= h.begin; --t) {
        d_row.Step(h.Decay(t + 1), h.Keys(p.in.q, t)[i], h.Values(d_out, t));
        write(d_in.k, t, h.Rate(t) * d_row.Dot(h.Values(p.errors, t)), member > 0);
        d_row.Step(1, -h.Keys(p.in.k, t)[i], h.Values(d_in.v, t));
      }
      for (int64_t t = h.begin; t < h.end; ++t) {
        const float decay = h.Decay(t);
        write(d_in.k, t, -decay * row.Dot(h.Values(d_in.v, t)), true);
        row.Step(decay, h.Rate(t) * h.Keys(p.in.k, t)[i], h.Values(p.errors, t));
        write(d_in.q, t, row.Dot(h.Values(d_out, t)), member > 0);
      }
    }
  }
}

class CudaRecurrence final : public RecurrenceKernels {
 public:
  explicit CudaRecurrence(Device& device) : device_(device) {}

  void Convolution(View x, View weight, View positions, View y) override {
    Launch(device_, ConvolutionKernel, ThreadForEach(device_, y.size()), x, weight,
           positions.Row<int32_t>(), -1, y);
  }

  void ConvolutionBackward(View x, View weight, View positions, View d_y, View d_x,
                           View d_weight) override {
    if (x.size() == 0) return;
    Launch(device_, ConvolutionKernel, ThreadForEach(device_, x.size()), d_y, weight,
           positions.Row<int32_t>(), 1, d_x);
    const View partials = device_.ScratchMatrix(DType::kF32, Min(x.rows, 32), weight.size());
    Launch(device_, ConvolutionWeightKernel, ThreadForEach(device_, partials.size()), x,
           positions.Row<int32_t>(), d_y, partials);
    AddPartialSums(device_, partials, Flat(d_weight));
  }

  void DeltaRule(const DeltaRuleShape& shape, const DeltaRuleInputs& in, View state, View out,
                 View errors) override {
    Launch(device_, DeltaRuleKernel, WarpForEach(device_, shape.batch * out.cols),
           ProblemOf(shape, in, out, errors), state);
  }

  void DeltaRuleBackward(const DeltaRuleShape& shape, const DeltaRuleInputs& in, View out,
                         View errors, View d_out, const DeltaRuleInputs& d_in) override {
    const auto launch = [&](auto kernel, int64_t warps_each) {
      Launch(device_, kernel, WarpForEach(device_, shape.batch * warps_each),
             ProblemOf(shape, in, out, errors), d_out, d_in);
    };
    launch(DeltaChangeGradientKernel, out.cols);
    launch(DeltaGateGradientKernel, shape.value_heads);
    launch(DeltaKeyGradientKernel, in.qkv.k.cols);
  }

 private:
  static DeltaProblem ProblemOf(const DeltaRuleShape& s, const DeltaRuleInputs& in, View out,
                                View errors) {
    return {s.batch,
            s.length,
            static_cast<int>(s.key_heads),
            static_cast<int>(s.value_heads),
            static_cast<int>(s.key_dim),
            static_cast<int>(s.value_dim),
            s.positions.Row<int32_t>(),
            in,
            out,
            errors};
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<RecurrenceKernels> NewRecurrenceKernels(Device& device) {
  return std::make_unique<CudaRecurrence>(device);
}

}  // namespace starmoe::cuda
