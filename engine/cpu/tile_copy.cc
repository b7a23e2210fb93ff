#include "engine/cpu/tile_copy.h"

#include <algorithm>
#include <cstddef>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/tile_copy.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
void CopyRows(View from, View to, Write write) {
  for (int64_t r = 0; r < from.rows; ++r) {
    const From* source = from.Row<From>(r);
    To* target = to.Row<To>(r);
    if (write == Write::kAdd) {
      AddScaledRow(source, 1, target, from.cols);
    } else if constexpr (sizeof(From) == sizeof(To)) {
      std::copy_n(source, from.cols, target);
    } else {
      ScaleRow(source, 1, target, from.cols);
    }
  }
}

void Convert(View from, View to, Write write) {
  WithElement(from.dtype, [&]<typename From>() HWY_ATTR {
    WithElement(to.dtype, [&]<typename To>() HWY_ATTR { CopyRows<From, To>(from, to, write); });
  });
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(Convert);

void CopyTile(View from, View to, Write write) { HWY_DYNAMIC_DISPATCH(Convert)(from, to, write); }

void ZeroTile(View tile) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    std::fill_n(static_cast<std::byte*>(tile.Rows(r, 1).data), tile.cols * SizeOf(tile.dtype),
                std::byte{0});
  }
}

}  // namespace starmoe::cpu
#endif
