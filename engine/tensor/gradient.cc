#include "engine/tensor/gradient.h"

#include <utility>

#include "engine/base/error.h"

namespace starmoe {

void Gradient::KeepIn(Tensor memory) {
  STARMOE_CHECK(memory.shape() == shape_ && memory.dtype() == DType::kF32);
  sum_ = std::move(memory);
  dtype_ = DType::kF32;
  kept_ = true;
}

Gradient::Slot Gradient::Open() {
  // A sum that was taken over may also be another tensor's gradient, as after an addition.
  if (!kept_ && !sum_.IsSoleOwner()) {
    const Tensor shared = std::exchange(sum_, Tensor::Empty(device_, shape_, dtype_));
    if (has_value_) sum_.Assign(shared);
  }
  return {sum_.view(), std::exchange(has_value_, true) ? Write::kAdd : Write::kReplace};
}

View Gradient::OpenForAdding() {
  const Slot slot = Open();
  if (slot.write == Write::kAdd) return slot.view;
  ElementwiseKernels& kernels = device_.backend().elementwise();
  if (!IsBf16Float(dtype_)) {
    kernels.Fill(slot.view, 0);
  } else {
    const Tensor zeros = Tensor::Full(device_, {slot.view.cols}, 0);
    kernels.Copy({zeros.view().data, DType::kF32, slot.view.rows, slot.view.cols, /*stride=*/0},
                 slot.view, Write::kReplace);
  }
  return slot.view;
}

void Gradient::Add(Tensor contribution) {
  STARMOE_CHECK(contribution.shape() == shape_, "a gradient of {} for a tensor of {}",
                ToString(contribution.shape()), ToString(shape_));
  if (!kept_ && !has_value_ && contribution.dtype() == dtype_) {
    sum_ = std::move(contribution);
    has_value_ = true;
    return;
  }
  const Slot slot = Open();
  device_.backend().elementwise().Copy(contribution.view(), slot.view, slot.write);
}

Tensor Gradient::Take() {
  if (!std::exchange(has_value_, false)) return {};
  return kept_ ? sum_ : std::exchange(sum_, {});
}

}  // namespace starmoe
