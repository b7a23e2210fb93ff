#include <algorithm>
#include <cmath>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/loss.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// `exponentials` is fp32 working space for one row, so that each is computed once.
template <typename T>
float RowLoss(T* logits, int64_t classes, int32_t target, float gradient_scale,
              float* exponentials) {
  const float largest = RowMax(logits, classes);
  const float sum = ExpRow(logits, 1, largest, exponentials, classes);
  const float loss = std::log(sum) + (largest - float{logits[target]});
  if (gradient_scale != 0) {
    exponentials[target] -= sum;
    ScaleRow(exponentials, gradient_scale / sum, logits, classes);
  }
  return loss;
}

class CpuLoss final : public LossKernels {
 public:
  void CrossEntropy(View logits, View targets, float gradient_scale, View losses) override {
    ParallelRanges(logits.rows, logits.cols, [&](int64_t begin, int64_t end) HWY_ATTR {
      thread_local Scratch scratch;
      auto* exponentials = scratch.Matrix(DType::kF32, 1, logits.cols).Row<float>();
      WithElement(logits.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t t = begin; t < end; ++t) {
          const int32_t target = targets.Row<int32_t>()[t];
          if (target < 0 && gradient_scale != 0) ZeroTile(logits.Rows(t, 1));
          losses.Row<float>()[t] = target < 0 ? 0
                                              : RowLoss(logits.Row<T>(t), logits.cols, target,
                                                        gradient_scale, exponentials);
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
