#include "recipes/runner/memory_budget.h"

#include <unistd.h>

#include <fstream>

#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"
#include "recipes/model/layer_pager.h"

namespace starmoe {
namespace {

int64_t ResidentBytes() {
  int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

// The tensors of one pass and its loss, by a dry run.
int64_t PassBytes(const ModelConfig& config, Precision precision, int64_t tokens, Device& real) {
  Device device(NewDryRunBackend(precision, real.backend().LogitChunkElements()), {real.mesh()});
  Parameters parameters(device, precision);
  const std::unique_ptr<Model> model = NewModel(config, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  const int64_t weights = device.allocator().usage().held_bytes;
  const int64_t length = std::min(tokens, config.LongestSequence());
  const std::vector<int32_t> zeros(RoundUp(tokens, length));
  RouteDriver driver = RouteDriver::ForEvaluation();
  const int64_t area = config.image.size * config.image.size;
  const Tensor states = model->Forward(
      config.ReadsImages()
          ? ModelInput::OfImages(std::vector<int32_t>(zeros.size() / length * area), config.image)
          : ModelInput::OfTokens(zeros, length),
      {driver});
  if (config.PredictsTokens()) model->TokenLosses(states, Tensor::FromInts(device, zeros));
  return device.allocator().usage().held_bytes - weights;
}

}  // namespace

MemoryBudget MemoryBudget::Of(const EvaluationConfig& config, int64_t seq_len, int64_t host_bytes) {
  return {config.memory_gib, std::max(config.batch_tokens, seq_len), host_bytes};
}

int64_t WeightBytes(const ModelConfig& config, Precision precision, const Mesh& mesh) {
  Device device(NewDryRunBackend(Precision::kFp32, /*logit_chunk_elements=*/1), {mesh});
  Parameters parameters(device, precision);
  NewModel(config, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  return device.allocator().usage().held_bytes;
}

Residence ChooseResidence(const StoredModel& stored, Precision precision,
                          const MemoryBudget& budget, Device& device) {
  const ModelConfig& config = stored.config();
  const bool is_on_host = device.backend().UsesHostMemory();
  stored.CheckWeights();  // Opening the files takes memory too.
  const int64_t taken = is_on_host ? ResidentBytes() : 0;
  double own = static_cast<double>(device.backend().AvailableBytes());
  if (budget.gib > 0) own = std::min(own, budget.gib * 0x1p30 - static_cast<double>(taken));
  const auto available = static_cast<int64_t>(std::ranges::min(GatherFromRanks(device, own)));

  // Passes of other shapes leave their own blocks in the allocator's cache. A watcher has a few
  // copies of a layer's input, and the threads have their scratch.
  const int64_t on_host = budget.host_bytes + 12 * budget.pass_tokens * config.width +
                          (32 + 8 * ThreadCount()) * (int64_t{1} << 20);
  const int64_t working =
      2 * PassBytes(config, precision, budget.pass_tokens, device) + (is_on_host ? on_host : 0);
  const int64_t whole = WeightBytes(config, precision, device.mesh()) + working;
  if (whole <= available) return {/*by_layer=*/false, available - whole};

  Device dry(NewDryRunBackend(precision, /*logit_chunk_elements=*/1), {device.mesh()});
  Parameters parameters(dry, precision);
  NewModel(config, Scope(parameters));
  const int64_t least = LayerPager::BytesFor(parameters) + working;
  if (least <= available) return {/*by_layer=*/true, available - least};
  Fail(budget.gib > 0 ? ErrorCode::kInvalidArgument : ErrorCode::kResourceExhausted,
       "even one layer at a time, this work on {} takes about {} in {}, but {} is {} ({})",
       stored.name(), HumanBytes(least + taken), Name(precision), HumanBytes(available + taken),
       budget.gib > 0 ? "left by --memory-gib" : "available", device.backend().Description());
}

}  // namespace starmoe
