#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/gate.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/top_k-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// Tokens whose sums are taken together, in an order that the number of threads does not change.
constexpr int64_t kSummedTokens = 128;

HWY_INLINE void SoftmaxRow(const float* scores, float* p, int64_t n) {
  ScaleRow(p, 1 / ExpRow(scores, 1, RowMax(scores, n), p, n), p, n);
}

// d_scores += scale * p * (d_p - p . d_p)
HWY_INLINE void AddThroughSoftmax(const float* p, const float* d_p, float scale, float* d_scores,
                                  int64_t n) {
  const Vector mean = Splat(Dot(p, d_p, n));
  for (int64_t i = 0; i < n; i += kLanes) {
    const Vector pull = hn::Mul(Load(p + i, n - i), hn::Sub(Load(d_p + i, n - i), mean));
    Store(hn::MulAdd(pull, Splat(scale), Load(d_scores + i, n - i)), d_scores + i, n - i);
  }
}

class CpuGate final : public GateKernels {
 public:
  void GateGemm(View a, Transposed a_form, View b, Transposed b_form, View c,
                Write write) override {
    gemm_->Gemm(a, a_form, b, b_form, c, write);
  }

  void SelectTopK(const TopKRule& rule, View scores, View mask, View weights, View sums) override {
    const int64_t n = scores.cols;
    const View partials = memory_.Matrix(DType::kF32, CeilDiv(scores.rows, kSummedTokens), 2 * n);
    ParallelJobs(partials.rows, [&](int64_t job) HWY_ATTR {
      thread_local Scratch scratch;
      float *room = RoomForSelecting(n, scratch), *partial = partials.Row<float>(job);
      std::fill_n(partial, 2 * n, 0.0F);
      for (int64_t t = job * kSummedTokens; t < std::min(scores.rows, (job + 1) * kSummedTokens);
           ++t) {
        float *selected = mask.Row<float>(t), *p = weights.Row<float>(t);
        if (rule.k > 0) SelectRow(scores.Row<float>(t), n, rule.k, room, selected);
        SoftmaxRow(scores.Row<float>(t), p, n);
        AddScaledRow(p, rule.sum_scale, partial, n);
        AddScaledRow(selected, 1, partial + n, n);
        if (!rule.normalized) continue;
        const Vector total = Splat(Dot(p, selected, n));
        for (int64_t i = 0; i < n; i += kLanes) {
          Store(hn::Div(hn::Mul(Load(p + i, n - i), Load(selected + i, n - i)), total), p + i,
                n - i);
        }
      }
    });
    ZeroTile(sums);
    for (int64_t r = 0; r < partials.rows; ++r)
      AddScaledRow(partials.Row<float>(r), 1, sums.Row<float>(), 2 * n);
  }

  void SelectTopKBackward(const TopKRule& rule, View scores, View weights, View d_weights,
                          View d_sums, View d_scores, Write write) override {
    const int64_t n = scores.cols;
    ParallelRanges(scores.rows, 16 * n, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* p = scratch.Matrix(DType::kF32, 1, n).Row<float>();
      if (write == Write::kReplace) ZeroTile(d_scores.Rows(begin, end - begin));
      for (int64_t t = begin; t < end; ++t) {
        auto* d = d_scores.Row<float>(t);
        if (d_weights) AddThroughSoftmax(weights.Row<float>(t), d_weights.Row<float>(t), 1, d, n);
        if (!d_sums) continue;
        if (rule.normalized) SoftmaxRow(scores.Row<float>(t), p, n);
        AddThroughSoftmax(rule.normalized ? p : weights.Row<float>(t), d_sums.Row<float>(),
                          rule.sum_scale, d, n);
      }
    });
  }

  void HebbianSums(View x, View basis, View sums) override {
    const View y = memory_.Matrix(DType::kF32, x.rows, basis.rows);
    gemm_->Gemm(x, Transposed::kNo, basis, Transposed::kYes, y, Write::kReplace);
    gemm_->Gemm(y, Transposed::kYes, x, Transposed::kNo, sums, Write::kReplace);
  }

  void HebbianUpdate(const HebbianStep& step, View sums, View basis, View next) override {
    const int64_t n = basis.cols;
    ParallelRanges(basis.rows, basis.size(), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t e = begin; e < end; ++e) {
        auto* row = next.Row<float>(e);
        ScaleRow(sums.Row<float>(e), step.share, row, n);
        float product = 0;
        for (int64_t j = 0; j <= e; ++j) {
          product = step.share * Dot(sums.Row<float>(e), basis.Row<float>(j), n);
          AddScaledRow(basis.Row<float>(j), -product, row, n);
        }
        const float variance = step.scale_free ? std::max(product, HebbianStep::kLeastVariance) : 1;
        ScaleRow(row, step.rate / variance, row, n);
        AddScaledRow(basis.Row<float>(e), 1, row, n);
        ScaleRow(row, 1 / std::sqrt(std::max(Dot(row, row, n), HebbianStep::kLeastSquares)), row,
                 n);
      }
    });
  }

 private:
  std::unique_ptr<GemmKernels> gemm_ = NewGemmKernels(Products::kExact);
  Scratch memory_;
};

GateKernels* NewGate() { return new CpuGate; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewGateKernels, NewGate)
#endif
