#include "engine/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace starmoe {

void Schedule::Describe(Fields& f) {
  f.Choice("schedule", type, {"cosine", "linear", "constant", "wsd"},
           "The course of the rate after the warm-up. All but constant reach min_lr at the last "
           "step; wsd holds the peak until its decay_steps.");
  f.Add("warmup_steps", warmup_steps,
        "The steps of the warm-up. Step s of it has the rate lr * s / warmup_steps.")
      .AtLeast(0);
  f.Add("decay_steps", decay_steps,
        "The last steps, over which wsd decays. Default: a fifth of train.steps.");
  f.Require(decay_steps.value_or(0) >= 0, "decay_steps", "must be at least 0");
  f.Choice("decay_shape", decay_shape, {"cosine", "linear", "sqrt"}, "The shape of wsd's decay.");
}

SchedulePoint Schedule::At(int64_t step, int64_t steps) const {
  if (step <= warmup_steps) {
    return {.warmed = static_cast<double>(step) / static_cast<double>(warmup_steps)};
  }
  const int64_t last_at_peak = type == Type::kWsd
                                   ? std::max(warmup_steps, steps - decay_steps.value_or(steps / 5))
                                   : warmup_steps;
  if (type == Type::kConstant || step <= last_at_peak) return {};
  if (step > steps)
    return {.remaining = 0};  // A benchmark that runs for a set time may get so far.
  const double done =
      static_cast<double>(step - last_at_peak) / static_cast<double>(steps - last_at_peak);
  const Decay shape = type == Type::kWsd      ? decay_shape
                      : type == Type::kLinear ? Decay::kLinear
                                              : Decay::kCosine;
  if (shape == Decay::kCosine) return {.remaining = (1 + std::cos(std::numbers::pi * done)) / 2};
  return {.remaining = 1 - (shape == Decay::kSqrt ? std::sqrt(done) : done)};
}

}  // namespace starmoe
