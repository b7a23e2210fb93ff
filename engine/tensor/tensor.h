#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/backend/view.h"
#include "engine/base/shape.h"
#include "engine/tensor/device.h"

namespace starmoe {

class Gradient;

// A handle to contiguous memory on a device. Copies share the memory.
class Tensor {
 public:
  Tensor() = default;

  static Tensor Empty(Device& device, Shape shape, DType dtype = DType::kF32);
  static Tensor Full(Device& device, Shape shape, float value);
  static Tensor FromFloats(Device& device, Shape shape, std::span<const float> values,
                           DType dtype = DType::kF32);
  static Tensor FromInts(Device& device, std::span<const int32_t> values);

  // A tensor that gets its memory later. Bind gives it to every copy.
  static Tensor Unbound(Device& device, Shape shape, DType dtype);
  void Bind(const Tensor& memory) const;

  Tensor EmptyLike() const { return Empty(device(), shape_, dtype_); }

  explicit operator bool() const { return storage_ != nullptr; }
  Device& device() const;
  Backend& backend() const { return device().backend(); }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int64_t size() const { return ElementCount(shape_); }

  // In a tensor seen as a matrix, the last dimension gives the columns, and the others the rows.
  int64_t rows() const;
  int64_t cols() const { return shape_.empty() ? 1 : shape_.back(); }
  View view() const;

  // The same memory, from element `first` on, without the gradient.
  Tensor Slice(int64_t first, Shape shape) const;

  // The same elements without the gradient, for an op that records its own backward step.
  Tensor Detached() const { return {storage_, offset_, shape_, dtype_}; }

  // Whether the other handle is to the very same elements.
  bool IsSameAs(const Tensor& other) const {
    return storage_ == other.storage_ && offset_ == other.offset_ && shape_ == other.shape_;
  }

  // Says that the memory is still being written beside the kernels. The next view of it, through
  // any handle, first calls `wait`.
  void AwaitBeforeUse(std::function<void()> wait) const;

  // Whether no other handle can see this memory, so that an op may overwrite it.
  bool IsSoleOwner() const;

  // Room for a result of this shape when these values are needed no longer: their own memory, which
  // is warm in the cache, if it is not shared.
  Tensor ReuseOrAllocate() const { return IsSoleOwner() ? Detached() : EmptyLike(); }

  // The products that a matmul may use where this is its weight, in both passes.
  Products products() const { return products_; }
  void set_products(Products products) { products_ = products; }

  // Where backward collects this tensor's gradient; null if none is wanted.
  const std::shared_ptr<Gradient>& gradient() const { return gradient_; }
  void set_gradient(std::shared_ptr<Gradient> gradient) { gradient_ = std::move(gradient); }

  // These overwrite the memory, unseen by the tape, converting between fp32 and bf16 as needed.
  void Assign(const Tensor& other) const;
  void Upload(std::span<const float> values) const;

  // These wait for the device.
  std::vector<float> ToFloats() const;
  std::vector<int32_t> ToInts() const;
  float Item() const;

 private:
  class Storage;

  Tensor(std::shared_ptr<Storage> storage, int64_t offset, Shape shape, DType dtype);

  std::shared_ptr<Storage> storage_;
  int64_t offset_ = 0;  // In elements.
  Shape shape_;
  DType dtype_ = DType::kF32;
  Products products_ = Products::kExact;
  std::shared_ptr<Gradient> gradient_;
};

// Turns an optional tensor into a kernel's optional argument.
inline View ViewOrNull(const Tensor& x) { return x ? x.view() : View(); }

}  // namespace starmoe
