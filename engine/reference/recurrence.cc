#include <cmath>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

// What one value head of one sequence reads, or the gradients of that.
DeltaRuleInputs DeltaHead(const DeltaRuleShape& s, const DeltaRuleInputs& all, int64_t b,
                          int64_t h) {
  const auto part = [&](View x, int64_t head, int64_t width) {
    return x.Rows(b * s.length, s.length).Columns(head * width, width);
  };
  const int64_t key_head = h / (s.value_heads / s.key_heads);
  return {{part(all.qkv.q, key_head, s.key_dim), part(all.qkv.k, key_head, s.key_dim),
           part(all.qkv.v, h, s.value_dim)},
          part(all.rate, h, 1),
          part(all.log_decay, h, 1)};
}

// A matrix [key_dim, value_dim].
struct DeltaState {
  int64_t rows, cols;
  std::vector<double> values = std::vector<double>(rows * cols);

  double& operator()(int64_t i, int64_t j) { return values[i * cols + j]; }

  // Column j times row t of x.
  double Read(int64_t j, View x, int64_t t) {
    return Sum(rows, [&](int64_t i) { return (*this)(i, j) * Get(x, t, i); });
  }

  // Adds the outer product of row t of x and factor(j).
  void Add(View x, int64_t t, const auto& factor) {
    for (int64_t at = 0; at < rows * cols; ++at)
      values[at] += Get(x, t, at / cols) * factor(at % cols);
  }

  void Scale(double factor) {
    for (double& value : values) value *= factor;
  }
};

// One token's step, with all that backward needs of it.
struct DeltaStep {
  double decay;
  DeltaState decayed, after;
  std::vector<double> error;
};

std::vector<DeltaStep> DeltaSteps(const DeltaRuleInputs& in, View positions, DeltaState state) {
  std::vector<DeltaStep> steps;
  for (int64_t t = 0; t < in.rate.rows; ++t) {
    const double decay = Index(positions, 0, t) == 0 ? 0 : std::exp(Get(in.log_decay, t, 0));
    state.Scale(decay);
    DeltaStep& step = steps.emplace_back(DeltaStep{decay, state, state, RowOf(in.qkv.v, t)});
    for (int64_t j = 0; j < state.cols; ++j) step.error[j] -= state.Read(j, in.qkv.k, t);
    state.Add(in.qkv.k, t, [&](int64_t j) { return Get(in.rate, t, 0) * step.error[j]; });
    step.after = state;
  }
  return steps;
}

// Adds to d_q and d_k, which are [length, key_dim], and writes the rest of d_in.
void DeltaHeadBackward(const DeltaRuleInputs& in, View positions, View d_out,
                       const DeltaRuleInputs& d_in, DeltaState& d_q, DeltaState& d_k) {
  const auto& [q, k, v] = in.qkv;
  DeltaState d_state{k.cols, v.cols};
  std::vector<DeltaStep> steps = DeltaSteps(in, positions, d_state);
  for (int64_t t = std::ssize(steps) - 1; t >= 0; --t) {
    DeltaStep& step = steps[t];
    const double rate = Get(in.rate, t, 0);
    d_state.Add(q, t, [&](int64_t j) { return Get(d_out, t, j); });
    std::vector<double> d_change(v.cols);
    for (int64_t j = 0; j < v.cols; ++j) d_change[j] = d_state.Read(j, k, t);
    for (int64_t i = 0; i < k.cols; ++i) {
      d_q(t, i) += Sum(v.cols, [&](int64_t j) { return step.after(i, j) * Get(d_out, t, j); });
      d_k(t, i) += rate * Sum(v.cols, [&](int64_t j) {
                     return d_state(i, j) * step.error[j] - step.decayed(i, j) * d_change[j];
                   });
    }
    Define(d_in.qkv.v.Rows(t, 1), [&](int64_t, int64_t j) { return rate * d_change[j]; });
    Set(d_in.rate, t, 0, Sum(v.cols, [&](int64_t j) { return d_change[j] * step.error[j]; }));
    d_state.Add(k, t, [&](int64_t j) { return -rate * d_change[j]; });
    Set(d_in.log_decay, t, 0, Sum(k.cols * v.cols, [&](int64_t at) {
          return d_state.values[at] * step.decayed.values[at];
        }));
    d_state.Scale(step.decay);
  }
}

class Recurrences final : public RecurrenceKernels {
  void Convolution(View x, View weight, View positions, View y) override {
    Define(y, [&](int64_t t, int64_t c) {
      return Sum(std::min<int64_t>(weight.cols, Index(positions, 0, t) + 1), [&](int64_t lag) {
        return Get(weight, c, weight.cols - 1 - lag) * Get(x, t - lag, c);
      });
    });
  }

  void ConvolutionBackward(View x, View weight, View positions, View d_y, View d_x,
                           View d_weight) override {
    const auto reaches = [&](int64_t t, int64_t lag) {
      return t < x.rows && lag <= Index(positions, 0, t);
    };
    Define(d_x, [&](int64_t t, int64_t c) {
      return Sum(weight.cols, [&](int64_t lag) {
        return reaches(t + lag, lag) ? Get(weight, c, weight.cols - 1 - lag) * Get(d_y, t + lag, c)
                                     : 0;
      });
    });
    const auto of_weight = [&](int64_t c, int64_t tap) {
      const int64_t lag = weight.cols - 1 - tap;
      return Sum(x.rows, [&](int64_t t) {
        return reaches(t, lag) ? Get(d_y, t, c) * Get(x, t - lag, c) : 0;
      });
    };
    Define(d_weight, of_weight, Write::kAdd);
  }

  void DeltaRule(const DeltaRuleShape& s, const DeltaRuleInputs& in, View state, View out,
                 View errors) override {
    for (int64_t head = 0; head < s.batch * s.value_heads && s.length > 0; ++head) {
      const int64_t b = head / s.value_heads, h = head % s.value_heads;
      const DeltaRuleInputs own = DeltaHead(s, in, b, h);
      const View kept = state ? state.Rows(head * s.key_dim, s.key_dim) : View();
      DeltaState first{s.key_dim, s.value_dim};
      for (int64_t at = 0; at < kept.size(); ++at)
        first.values[at] = Get(kept, at / kept.cols, at % kept.cols);
      std::vector<DeltaStep> steps =
          DeltaSteps(own, s.positions.Columns(b * s.length, s.length), first);
      Define(ValueHead(s, out, b, h),
             [&](int64_t t, int64_t j) { return steps[t].after.Read(j, own.qkv.q, t); });
      Define(ValueHead(s, errors, b, h), [&](int64_t t, int64_t j) { return steps[t].error[j]; });
      Define(kept, [&](int64_t i, int64_t j) { return steps.back().after(i, j); });
    }
  }

  // The exact gradient, which the inputs determine without the saved results.
  void DeltaRuleBackward(const DeltaRuleShape& s, const DeltaRuleInputs& in, View /*out*/,
                         View /*errors*/, View d_out, const DeltaRuleInputs& d_in) override {
    const int64_t sharing = s.value_heads / s.key_heads;
    for (int64_t b = 0; b < s.batch; ++b) {
      for (int64_t first = 0; first < s.value_heads; first += sharing) {
        DeltaState d_q{s.length, s.key_dim}, d_k = d_q;
        for (int64_t h = first; h < first + sharing; ++h) {
          DeltaHeadBackward(DeltaHead(s, in, b, h), s.positions.Columns(b * s.length, s.length),
                            ValueHead(s, d_out, b, h), DeltaHead(s, d_in, b, h), d_q, d_k);
        }
        Define(DeltaHead(s, d_in, b, first).qkv.q, d_q);
        Define(DeltaHead(s, d_in, b, first).qkv.k, d_k);
      }
    }
  }

  static View ValueHead(const DeltaRuleShape& s, View x, int64_t b, int64_t h) {
    return x.Rows(b * s.length, s.length).Columns(h * s.value_dim, s.value_dim);
  }
};

}  // namespace

std::unique_ptr<RecurrenceKernels> NewRecurrenceKernels() {
  return std::make_unique<Recurrences>();
}

}  // namespace starmoe::reference
