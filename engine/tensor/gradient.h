#pragma once

#include <functional>
#include <utility>

#include "engine/backend/kernels.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// Collects the contributions to one tensor's gradient. The first replaces and the rest add, so
// nothing is zeroed beforehand.
class Gradient {
 public:
  struct Slot {
    View view;
    Write write;
  };

  // An activation's gradient takes its memory when a contribution arrives.
  explicit Gradient(const Tensor& of)
      : device_(of.device()), shape_(of.shape()), dtype_(of.dtype()) {}

  // Makes this a parameter's gradient, whose sum lives in the given fp32 memory.
  void KeepIn(Tensor memory);

  // Where and how a kernel should write the next contribution.
  Slot Open();

  // Opens the sum for a kernel that can only add, zeroing it if it is new.
  View OpenForAdding();

  // Takes over the contribution's memory where it can.
  void Add(Tensor contribution);

  // Hands over the sum, or {} if nothing arrived, and starts again.
  Tensor Take();

  // Sets what to do once the coming backward pass can add no more to a parameter's gradient.
  // Whoever takes the action must see that it is called; see NoteUse.
  void WhenComplete(std::function<void()> action) { when_complete_ = std::move(action); }
  std::function<void()> TakeWhenComplete() { return std::exchange(when_complete_, nullptr); }

 private:
  std::function<void()> when_complete_;
  Device& device_;
  Shape shape_;
  DType dtype_;
  Tensor sum_;
  bool has_value_ = false;
  bool kept_ = false;
};

}  // namespace starmoe
