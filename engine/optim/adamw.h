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

  // Of this rank's shards. Over all ranks, those hold each element once.
  Tensor SquaredGradients() const;

  // `step` counts from 1, and `squares` is that sum over the ranks. If it is not finite, nothing
  // changes. The device decides this and the clipping, so that it need not wait for the host.
  void Update(int64_t step, double learning_rate, const Tensor& squares);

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
