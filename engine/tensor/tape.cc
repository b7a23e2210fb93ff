#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

thread_local Tape* current_tape = nullptr;

}  // namespace

Tape::Tape() : outer_(std::exchange(current_tape, this)) {}
Tape::~Tape() { current_tape = outer_; }
Tape* Tape::Current() { return current_tape; }

NoTape::NoTape() : outer_(std::exchange(current_tape, nullptr)) {}
NoTape::~NoTape() { current_tape = outer_; }

void Tape::Backward() {
  const NoTape no_tape;  // Backward steps are written with ordinary ops.
  for (; !steps_.empty(); steps_.pop_back()) steps_.back()();
}

void Minimize(const Tensor& term, float weight) {
  if (current_tape == nullptr || !term.gradient()) return;
  current_tape->Push(
      [term, weight] { term.gradient()->Add(Tensor::Full(term.device(), term.shape(), weight)); });
}

Tensor Recompute(std::function<Tensor()> function) {
  if (current_tape == nullptr) return function();
  Tensor output = [&] {
    const NoTape no_tape;
    return function();
  }();
  output.set_gradient(std::make_shared<Gradient>(output));
  current_tape->Push([gradient = output.gradient(), function = std::move(function)] {
    Tape tape;
    const std::shared_ptr<Gradient> again = function().gradient();
    if (Tensor d_output = gradient->Take(); d_output && again) again->Add(std::move(d_output));
    tape.Backward();
  });
  return output;
}

}  // namespace starmoe
