#pragma once

#include <utility>
#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

// A copy of some tensors' values, from which they can be restored.
class Snapshot {
 public:
  explicit Snapshot(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      copies_.emplace_back(tensor, tensor.EmptyLike()).second.Assign(tensor);
    }
  }

  void Restore() const {
    for (const auto& [tensor, copy] : copies_) tensor.Assign(copy);
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

}  // namespace starmoe
