#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "engine/tensor/gradient.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// While a Tape exists, the ops of its thread record how to run backward.
class Tape {
 public:
  Tape();
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  // Returns null when nothing is being recorded.
  static Tape* Current();

  void Push(std::function<void()> step) { steps_.push_back(std::move(step)); }

  // Adds the gradient of the objective (see Minimize) to every parameter's, and frees each saved
  // tensor as soon as its step has run.
  void Backward();

 private:
  std::vector<std::function<void()>> steps_;
  Tape* outer_;
};

// Suspends recording for its lifetime.
class NoTape {
 public:
  NoTape();
  ~NoTape();
  NoTape(const NoTape&) = delete;
  NoTape& operator=(const NoTape&) = delete;

 private:
  Tape* outer_;
};

// While it exists, a call that would lose a gradient on its way to the tape is an error.
class KeepGradients {
 public:
  KeepGradients();
  ~KeepGradients();
  KeepGradients(const KeepGradients&) = delete;
  KeepGradients& operator=(const KeepGradients&) = delete;

  // Whatever reads x and records no backward step calls this first.
  static void Check(const Tensor& x, const char* call, const char* remedy);

 private:
  bool outer_;
};

// An op calls this for each input before it pushes its step. Backward is done with a parameter when
// it comes back to its first use, and runs its WhenComplete there.
void NoteUse(const std::shared_ptr<Gradient>& gradient);

// How an op joins the tape: if any input wants a gradient, so does `output`, and backward(d_output)
// runs once that has arrived. The closure keeps alive what it captures, so capture an input's
// gradient() where its values are not needed, and never the output itself with its gradient.
template <typename Backward>
void Record(Tensor& output, std::initializer_list<std::shared_ptr<Gradient>> inputs,
            Backward backward) {
  std::ranges::for_each(inputs, NoteUse);
  Tape* tape = Tape::Current();
  if (tape == nullptr || std::ranges::all_of(inputs, std::logical_not())) return;
  output.set_gradient(std::make_shared<Gradient>(output));
  tape->Push([gradient = output.gradient(), backward = std::move(backward)]() mutable {
    if (Tensor d_output = gradient->Take()) backward(std::move(d_output));
  });
}

// Gives an op that works in place x's values without its gradient, copied only if they are shared.
Tensor Writable(Tensor x);

// Records y = a + b, all of one shape. It keeps neither input alive.
void RecordSum(Tensor& y, const Tensor& a, const Tensor& b);

// Adds weight * (the sum of the fp32 `term`) to the objective. Any layer may, at any depth, so an
// auxiliary loss need not be carried out to the trainer and cannot be lost inside Recompute.
void Minimize(const Tensor& term, float weight = 1);

// Returns function(), but saves nothing for backward and runs it again there instead. It must give
// the same result both times.
Tensor Recompute(std::function<Tensor()> function);

}  // namespace starmoe
