// RowKey::Keeps, a vector at a time. The guard toggles as in vector-inl.h.
#if defined(STARMOE_CPU_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STARMOE_CPU_DROPOUT_INL_H
#undef STARMOE_CPU_DROPOUT_INL_H
#else
#define STARMOE_CPU_DROPOUT_INL_H
#endif

#include "engine/backend/kernels.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {

// Dropout along one row, whose column c is element first + c * step of the mask.
class RowDropout {
 public:
  HWY_INLINE RowDropout(const DropoutMask& mask, int64_t row, uint32_t first, uint32_t step)
      : key_(mask.rate == 0 ? RowKey{} : RowKey::Of(mask.keys.Row<float>(row))),
        first_(first),
        step_(step),
        threshold_(static_cast<int32_t>(RowKey::Threshold(mask.rate))),
        scale_(1 / (1 - mask.rate)) {}

  // `values` are those of the columns from `col` on.
  HWY_INLINE Vector operator()(Vector values, int64_t col) const {
    if (threshold_ == 0) return values;
    const Words words;
    const hn::RebindToSigned<Floats> integers;
    const uint32_t start = key_.first + first_ + static_cast<uint32_t>(col) * step_;
    const Bits counters =
        hn::Add(hn::Set(words, start), hn::Mul(hn::Iota(words, 0), hn::Set(words, step_)));
    const Bits bits = Scramble(hn::Xor(Scramble(counters), hn::Set(words, key_.second)));
    const auto dropped =
        hn::Lt(hn::BitCast(integers, hn::ShiftRight<8>(bits)), hn::Set(integers, threshold_));
    return hn::IfThenZeroElse(hn::RebindMask(Floats(), dropped), hn::Mul(values, Splat(scale_)));
  }

 private:
  using Bits = hn::Vec<Words>;

  static HWY_INLINE Bits Scramble(Bits x) {
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(Words(), 0x85ebca6bU));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(Words(), 0xc2b2ae35U));
    return hn::Xor(x, hn::ShiftRight<16>(x));
  }

  RowKey key_;
  uint32_t first_, step_;
  int32_t threshold_;
  float scale_;
};

}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
