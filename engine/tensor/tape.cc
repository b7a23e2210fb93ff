#include "engine/tensor/tape.h"

#include "engine/base/error.h"

namespace starmoe {
namespace {

thread_local Tape* current_tape = nullptr;
thread_local Tape* outermost_tape = nullptr;  // Seen even where recording is suspended.
thread_local bool keeps_gradients = false;

}  // namespace

Tape::Tape() : outer_(std::exchange(current_tape, this)) {
  if (outermost_tape == nullptr) outermost_tape = this;
}

Tape::~Tape() {
  current_tape = outer_;
  if (outermost_tape == this) outermost_tape = nullptr;
}

Tape* Tape::Current() { return current_tape; }

NoTape::NoTape() : outer_(std::exchange(current_tape, nullptr)) {}
NoTape::~NoTape() { current_tape = outer_; }

KeepGradients::KeepGradients() : outer_(std::exchange(keeps_gradients, true)) {}
KeepGradients::~KeepGradients() { keeps_gradients = outer_; }

void KeepGradients::Check(const Tensor& x, const char* call, const char* remedy) {
  if (!keeps_gradients || current_tape == nullptr || !x.gradient()) return;
  Fail(ErrorCode::kInternal,
       "{} would drop the gradient of a tensor of {}; {}, and StopGradient drops it on purpose",
       call, ToString(x.shape()), remedy);
}

void Tape::Backward() {
  const NoTape no_tape;  // Backward steps are written with ordinary ops.
  while (!steps_.empty()) {
    // It leaves the list first, since a step that runs ops may add to the list.
    const std::function<void()> step = std::move(steps_.back());
    steps_.pop_back();
    step();
  }
}

// Inside Recompute the action lands just before that one step, and so runs just after it.
void NoteUse(const std::shared_ptr<Gradient>& gradient) {
  if (outermost_tape == nullptr || !gradient) return;
  if (auto action = gradient->TakeWhenComplete()) outermost_tape->Push(std::move(action));
}

Tensor Writable(Tensor x) {
  if (!x.IsSoleOwner()) {
    const Tensor shared = std::exchange(x, x.EmptyLike());
    x.Assign(shared.Detached());
  }
  x.set_gradient(nullptr);
  return x;
}

void RecordSum(Tensor& y, const Tensor& a, const Tensor& b) {
  Record(y, {a.gradient(), b.gradient()},
         [to_a = a.gradient(), to_b = b.gradient()](const Tensor& d_y) {
           if (to_a) to_a->Add(d_y);
           if (to_b) to_b->Add(d_y);
         });
}

void Minimize(const Tensor& term, float weight) {
  NoteUse(term.gradient());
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
