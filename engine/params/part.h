#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "engine/tensor/tensor.h"

namespace starmoe {

// What one rank holds of a tensor: a run of its flattened elements, which may be empty.
struct Part {
  // NOLINTNEXTLINE(google-explicit-constructor): a tensor is a part of itself.
  Part(const Tensor& all = {}) : values(all), whole(all.shape()) {}
  Part(Tensor run, Shape of, int64_t from)
      : values(std::move(run)), whole(std::move(of)), first(from) {}

  Tensor values;  // Has the shape `whole` if it is all of it, and is otherwise flat.
  Shape whole;
  int64_t first = 0;
  bool is_copy = false;         // Another rank has the same elements, and saves them.
  std::function<void()> fetch;  // If set, `values` are valid only after a call of this.
};

using NamedParts = std::map<std::string, Part, std::less<>>;

}  // namespace starmoe
