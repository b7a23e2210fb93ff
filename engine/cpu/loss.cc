#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/loss.cc"
#include <hwy/foreach_target.h>

// This must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kSegment = 1024;

// The logits are read once. Each segment is shifted by its own largest while it is in L1, and the
// next is fetched meanwhile. `room` is fp32 space for the row's exponentials, and then for each
// segment's shift.
template <typename T>
float RowLoss(T* logits, int64_t classes, int32_t target, float gradient_scale, float* room) {
  float *exponentials = room, *shifts = room + classes;
  float largest = -FLT_MAX, sum = 0;  // Finite, so that logits of minus infinity give no NaN.
  for (int64_t first = 0; first < classes; first += kSegment) {
    const int64_t count = std::min(kSegment, classes - first);
    const float shift = std::max(largest, RowMax(logits + first, count));
    if (shift > largest) sum *= std::exp(largest - shift);
    shifts[first / kSegment] = largest = shift;
    Vector sums = Splat(0);
    for (int64_t i = first; i < first + count; i += kLanes) {
      __builtin_prefetch(logits + i + 2 * kSegment, 1, 2);
      const Vector value =
          ExpOfNonPositive(hn::Sub(Load(logits + i, classes - i, -INFINITY), Splat(shift)));
      sums = hn::Add(sums, value);
      Store(value, exponentials + i, classes - i);
    }
    sum += SumOf(sums);
  }
  const float log_likelihood = float{logits[target]} - largest - std::log(sum);
  if (gradient_scale == 0) return -log_likelihood;
  for (int64_t first = 0; first < classes; first += kSegment) {
    const float scale = gradient_scale / sum * std::exp(shifts[first / kSegment] - largest);
    ScaleRow(exponentials + first, scale, logits + first, std::min(kSegment, classes - first));
  }
  logits[target] = static_cast<T>(gradient_scale * std::expm1(log_likelihood));
  return -log_likelihood;
}

// `room` is as above, followed by space for two more rows.
template <typename T>
float CappedRowLoss(T* logits, int64_t classes, float cap, int32_t target, float gradient_scale,
                    float* room) {
  float *capped = room + classes + CeilDiv(classes, kSegment), *slopes = capped + classes;
  for (int64_t i = 0; i < classes; i += kLanes) {
    const Vector logit = Load(logits + i, classes - i);
    const Vector tanh =
        hn::IfThenElse(hn::IsNaN(logit), logit, hn::Tanh(Floats(), hn::Mul(logit, Splat(1 / cap))));
    Store(hn::Mul(tanh, Splat(cap)), capped + i, classes - i);
    if (gradient_scale != 0) Store(hn::NegMulAdd(tanh, tanh, Splat(1)), slopes + i, classes - i);
  }
  const float loss = RowLoss(capped, classes, target, gradient_scale, room);
  for (int64_t i = 0; gradient_scale != 0 && i < classes; i += kLanes) {
    Store(hn::Mul(Load(capped + i, classes - i), Load(slopes + i, classes - i)), logits + i,
          classes - i);
  }
  return loss;
}

class CpuLoss final : public LossKernels {
 public:
  void CrossEntropy(View logits, float cap, View targets, float gradient_scale,
                    View losses) override {
    ParallelRanges(logits.rows, logits.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* room =
          scratch.Matrix(DType::kF32, cap > 0 ? 3 : 1, logits.cols + CeilDiv(logits.cols, kSegment))
              .Row<float>();
      WithElement(logits.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = begin; t < end; ++t) {
          const int32_t target = targets.Row<int32_t>()[t];
          if (target < 0 && gradient_scale != 0) ZeroTile(logits.Rows(t, 1));
          losses.Row<float>()[t] =
              target < 0 ? 0
              : cap > 0
                  ? CappedRowLoss(logits.Row<T>(t), logits.cols, cap, target, gradient_scale, room)
                  : RowLoss(logits.Row<T>(t), logits.cols, target, gradient_scale, room);
        }
      });
    });
  }
};

LossKernels* NewLoss() { return new CpuLoss; }

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
STARMOE_DISPATCH_FACTORY(NewLossKernels, NewLoss)
#endif
