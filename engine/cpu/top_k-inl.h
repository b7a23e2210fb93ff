// Selects a row's best scores.
#if defined(STARMOE_CPU_TOP_K_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STARMOE_CPU_TOP_K_INL_H
#undef STARMOE_CPU_TOP_K_INL_H
#else
#define STARMOE_CPU_TOP_K_INL_H
#endif

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {

HWY_INLINE float* RoomForSelecting(int64_t experts, Scratch& scratch) {
  return scratch.Matrix(DType::kF32, 1, RoundUp(experts, kLanes)).Row<float>();
}

// Writes the mask of the first k scores by RanksBefore. Each round finds the highest value below
// the last round's, and takes the scores that equal it in order.
HWY_INLINE void SelectRow(const float* scores, int64_t experts, int64_t k, float* room,
                          float* mask) {
  const Vector lowest = Splat(-INFINITY);
  for (int64_t i = 0; i < experts; i += kLanes) {
    const Vector value = Load(scores + i, experts - i, -INFINITY);
    StoreWhole(hn::IfThenElse(hn::Gt(value, lowest), value, lowest), room + i);
  }
  std::fill_n(mask, experts, 0.0F);
  for (Vector best = Splat(RowMax(room, RoundUp(experts, kLanes))); k > 0;) {
    Vector next = lowest;
    for (int64_t i = 0; i < experts; i += kLanes) {
      const Vector value = LoadWhole(room + i);
      next = hn::Max(next, hn::IfThenElse(hn::Lt(value, best), value, lowest));
      uint8_t bytes[8] = {};
      hn::StoreMaskBits(Floats(), hn::Eq(value, best), bytes);
      for (unsigned lanes = bytes[0] | bytes[1] << 8; lanes != 0 && k > 0;
           lanes &= lanes - 1, --k) {
        mask[i + __builtin_ctz(lanes)] = 1;
      }
    }
    best = hn::MaxOfLanes(Floats(), next);
  }
}

}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
