#pragma once

#include <cstdint>

#include "engine/config/fields.h"

namespace starmoe {

struct TrainConfig {
  int64_t steps = 1000;
  int64_t batch_size = 16;
  int64_t micro_batch_size = 16;
  bool recompute = false;
  int64_t log_every = 10;
  int64_t eval_every = 200;
  double time_limit_minutes = 0;

  void Describe(Fields& f) {
    f.Add("steps", steps, "Optimizer steps.").Between(1, 1'000'000'000);
    f.Add("batch_size", batch_size, "Sequences in one optimizer step, over all ranks.")
        .Between(1, 1 << 24);
    f.Add("micro_batch_size", micro_batch_size,
          "The most sequences in one forward pass on one rank. Default: batch_size.")
        .AtLeast(1)
        .Otherwise(batch_size);
    f.Require(batch_size % micro_batch_size == 0, "micro_batch_size",
              "({}) must divide train.batch_size ({})", micro_batch_size, batch_size);
    f.Add("recompute", recompute, "Run each block again in backward, to save memory.");
    f.Add("log_every", log_every, "Steps between lines of metrics.").AtLeast(1);
    f.Add("eval_every", eval_every, "Steps between evaluations; 0 for the last step only.")
        .AtLeast(0);
    f.Add("time_limit_minutes", time_limit_minutes, "Save and exit after so long; 0 for never.")
        .AtLeast(0);
  }
};

struct CheckpointConfig {
  int64_t every = 200;
  int64_t keep = 2;

  void Describe(Fields& f) {
    f.Add("every", every, "Steps between checkpoints; 0 for the last step only.").AtLeast(0);
    f.Add("keep", keep, "How many of the newest to keep; 0 for all.").AtLeast(0);
  }
};

}  // namespace starmoe
