#pragma once

#include <cstdint>
#include <vector>

#include "engine/config/fields.h"

namespace starmoe {

struct OptimizerConfig {
  enum class Schedule { kCosine, kLinear, kConstant };

  double lr = 1e-3;
  Schedule schedule = Schedule::kCosine;
  int64_t warmup_steps = 0;
  double min_lr = 1e-4;
  std::vector<double> betas = {0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1;

  void Describe(Fields& f);

  // Tells the user of settings that are allowed but probably not meant.
  void Advise() const;

  // For step 1 to `steps`: lr at the last step of the warm-up, and min_lr at the last of the run.
  double LearningRate(int64_t step, int64_t steps) const;
};

}  // namespace starmoe
