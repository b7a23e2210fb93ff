#include "engine/ops/stopped_values.h"

namespace starmoe {
namespace {

thread_local StoppedValues* current = nullptr;

}  // namespace

StoppedValues::StoppedValues() { current = this; }
StoppedValues::~StoppedValues() { current = nullptr; }

Tensor StoppedValues::Hold(const Tensor& x) {
  if (current == nullptr) return x;
  if (current->next_ == current->values_.size())
    current->values_.emplace_back(x.EmptyLike()).Assign(x);
  return current->values_[current->next_++];
}

}  // namespace starmoe
