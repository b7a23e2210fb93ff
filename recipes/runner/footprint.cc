#include "recipes/runner/footprint.h"

#include <algorithm>

#include "engine/backend/watched.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/runner/runner.h"

namespace starmoe {
namespace {

struct KernelTally final : KernelWatcher {
  void Begin(const KernelCall& call) override {
    ++work.kernel_calls;
    work.traffic_bytes += static_cast<int64_t>(call.bytes);
  }
  void End(const KernelCall& /*call*/, const char* /*implementation*/) override {}

  StepWork work;
};

}  // namespace

Footprint MeasureFootprint(const Recipe& recipe, const Mesh& mesh) {
  Device device(recipe.device.NewDryRun(), {mesh});
  Recipe brief = recipe;
  TrainConfig& train = brief.train;
  // Further micro-batches only repeat the second.
  train.batch_size = std::min(train.batch_size, 2 * mesh.ranks * train.micro_batch_size);
  Runner runner(brief, brief.RandomData(), device);
  const Allocator::Usage& usage = device.allocator().usage();
  const int64_t state_bytes = usage.held_bytes, total = runner.parameters().count();
  runner.trainer().Step(/*diagnose=*/true);
  if (recipe.data->HasValid()) runner.Validate();  // A router may need more rows outside training.
  return {.precision = runner.precision(),
          .total_parameters = total,
          .trained_parameters = runner.parameters().trained_count(),
          .active_parameters = total - runner.model().idle_parameters(),
          .flops_per_token = runner.model().FlopsPerToken(recipe.data->seq_len),
          .state_bytes = state_bytes,
          .activation_bytes = usage.held_bytes - state_bytes};
}

StepWork MeasureStepWork(const Recipe& recipe, const Mesh& mesh) {
  KernelTally tally;
  Device device(Watched(recipe.device.NewDryRun(), tally), {mesh});
  const int64_t round = mesh.ranks * recipe.train.micro_batch_size;
  const auto work_of = [&](int64_t micro_batches) {
    Recipe brief = recipe;
    brief.train.batch_size = micro_batches * round;
    Runner runner(brief, brief.RandomData(), device);
    tally.work = {};
    runner.trainer().Step(/*diagnose=*/false);
    return tally.work;
  };
  // Further micro-batches only repeat the second.
  const int64_t more = recipe.train.batch_size / round - 1;
  const StepWork one = work_of(1), two = more > 0 ? work_of(2) : one;
  return {one.kernel_calls + more * (two.kernel_calls - one.kernel_calls),
          one.traffic_bytes + more * (two.traffic_bytes - one.traffic_bytes)};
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
