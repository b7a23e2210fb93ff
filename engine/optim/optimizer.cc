#include "engine/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/base/message.h"

namespace starmoe {

std::unique_ptr<UpdateRule> NewAdamWRule();

std::vector<PluginType<UpdateRule>>& OptimizerTypes() {
  static std::vector<PluginType<UpdateRule>> types = {{"adamw", NewAdamWRule}};
  return types;
}

void OptimizerConfig::Describe(Fields& f) {
  rule.Describe(f);
  f.Add("lr", lr, "The peak learning rate, as PyTorch defines it.").AtLeast(0);
  f.Choice(
      "schedule", schedule, {"cosine", "linear", "constant"},
      "The course of the rate after the warm-up. cosine and linear reach min_lr at the last step.");
  f.Add("warmup_steps", warmup_steps,
        "The steps of the warm-up. Step s of it has the rate lr * s / warmup_steps.")
      .AtLeast(0);
  f.Add("min_lr", min_lr, "The rate of the last step. Default: lr / 10.")
      .AtLeast(0)
      .Otherwise(lr / 10);
  f.Add("weight_decay", weight_decay, "Decoupled weight decay, from which vectors are exempt.")
      .AtLeast(0);
  f.Add("clip_norm", clip_norm, "The largest global gradient norm; 0 for no limit.").AtLeast(0);
}

void OptimizerConfig::Advise() const {
  if (schedule == Schedule::kConstant || min_lr <= lr) return;
  Warn("optimizer.min_lr ({}) is above optimizer.lr ({}), so the rate will rise", min_lr, lr);
}

double OptimizerConfig::LearningRate(int64_t step, int64_t steps) const {
  if (step <= warmup_steps)
    return lr * static_cast<double>(step) / static_cast<double>(warmup_steps);
  if (schedule == Schedule::kConstant) return lr;
  if (step > steps) return min_lr;  // A benchmark that runs for a set time may get so far.
  const double done =
      static_cast<double>(step - warmup_steps) / static_cast<double>(steps - warmup_steps);
  const double left =
      schedule == Schedule::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return min_lr + (lr - min_lr) * left;
}

}  // namespace starmoe
