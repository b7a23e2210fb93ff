#pragma once

#include "engine/config/plugin.h"
#include "engine/optim/schedule.h"
#include "engine/params/parameters.h"

namespace starmoe {

// Turns gradients into new weights. Each rank updates its own shard of each bucket.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Updates the master weights of the shards, and their values. `step` counts the updates, from 1.
  // Each bucket's group scales the rate and gives the weight decay. `squares` is the squared norm
  // of the whole gradient, for clipping; if it is not finite, nothing may change. It stays on the
  // device, so that the update need not wait for the host.
  virtual void Update(int64_t step, double learning_rate, const Tensor& squares) = 0;

  // This rank's part of the optimizer's state, for checkpoints.
  virtual NamedParts Stored() const = 0;
};

struct OptimizerConfig;

// The keys under `optimizer` that belong to one type.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  virtual void Describe(Fields&) {}

  // Whether the update of a tensor needs each of its matrices whole on one rank.
  virtual bool NeedsWholeMatrices(const ParameterInfo&) const { return false; }

  virtual std::unique_ptr<Optimizer> NewOptimizer(const OptimizerConfig& config,
                                                  const Parameters& parameters) const = 0;
};

// The table of optimizers. The first is the default.
std::vector<PluginType<UpdateRule>>& OptimizerTypes();

// One entry of `optimizer.groups`.
struct GroupConfig {
  std::string match;
  double lr_scale = 1;
  std::optional<double> weight_decay;

  void Describe(Fields& f);
};

// The `optimizer` section of a recipe.
struct OptimizerConfig {
  PluginChoice<UpdateRule, OptimizerTypes> rule;
  double lr = 1e-3;
  Schedule schedule;
  double min_lr = 1e-4;
  double weight_decay = 0.1;
  double clip_norm = 1;
  bool skip_spikes = false;
  std::vector<GroupConfig> groups;

  void Describe(Fields& f);

  // Tells the user of settings that are allowed but probably not meant.
  void Advise() const;

  // The rate of step 1 to `steps`. It is lr at the end of the warm-up, and min_lr at the last step.
  double LearningRate(int64_t step, int64_t steps) const {
    return schedule.At(step, steps).Rate(lr, min_lr);
  }

  ParameterGroup GroupOf(const ParameterInfo& info) const;
};

}  // namespace starmoe
