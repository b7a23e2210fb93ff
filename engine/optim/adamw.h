#pragma once

#include <vector>

#include "engine/optim/optimizer_config.h"
#include "engine/params/parameters.h"

namespace starmoe {

// torch.optim.AdamW after torch.nn.utils.clip_grad_norm_, as one pass over this rank's shard of
// each bucket.
class AdamW {
 public:
  AdamW(OptimizerConfig config, const Parameters& parameters);

  // Over all ranks, whose shards hold each element once. Waits for the device.
  double GradientNorm() const;

  // `step` counts from 1.
  void Update(int64_t step, double learning_rate, double gradient_norm);

  // NAME.mean and NAME.variance for each parameter.
  NamedParts Stored() const;

 private:
  struct Moments {
    Tensor mean, variance;
  };

  OptimizerConfig config_;
  const Parameters& parameters_;
  std::vector<Moments> moments_;  // One for each bucket.
};

}  // namespace starmoe
