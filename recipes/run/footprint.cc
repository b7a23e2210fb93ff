#include "recipes/run/footprint.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/training_setup.h"

namespace starmoe {

Footprint MeasureFootprint(const Recipe& recipe, const Mesh& mesh) {
  Device device(recipe.device.NewDryRun(), {mesh});
  Recipe brief = recipe;
  SettleWithoutData(brief);
  TrainConfig& train = brief.train;
  // Further micro-batches only repeat the second.
  train.batch_size = std::min(train.batch_size, 2 * mesh.ranks * train.micro_batch_size);
  train.steps = 1;  // A recipe that gives epochs leaves this unset.
  TrainingSetup setup(brief, RandomData(brief), device,
                      recipe.device.ComputeType(device.backend()));
  const Parameters& parameters = setup.parameters;

  const Allocator::Usage& usage = device.allocator().usage();
  const int64_t state_bytes = usage.held_bytes;
  setup.trainer.Step(/*diagnose=*/true);
  // A router may need more rows outside training than in it.
  Metrics unused;
  if (recipe.data.HasValid()) setup.task->Evaluate(train.micro_batch_size, unused);
  return {.compute_type = parameters.compute_type(),
          .total_parameters = parameters.trained_count(),
          .active_parameters = parameters.trained_count() - recipe.model.IdleParameters(),
          .flops_per_token = recipe.model.FlopsPerToken(recipe.data.seq_len),
          .state_bytes = state_bytes,
          .activation_bytes = usage.held_bytes - state_bytes};
}

void CheckFits(const Footprint& footprint, const Backend& backend) {
  const int64_t available = backend.AvailableBytes();
  if (footprint.bytes() <= available) return;
  Fail(ErrorCode::kResourceExhausted,
       "this run needs {} of memory, but {} is available ({}). {} parameters take {} with their "
       "gradients and optimizer state, and activations take {}. {}",
       HumanBytes(footprint.bytes()), HumanBytes(available), backend.Description(),
       HumanCount(footprint.total_parameters), HumanBytes(footprint.state_bytes),
       HumanBytes(footprint.activation_bytes),
       footprint.state_bytes < available
           ? "Lower train.micro_batch_size, or set train.recompute=true"
           : "It needs more ranks, a higher parallel.expert_ranks, or a smaller model");
}

}  // namespace starmoe
