#include "recipes/run/loaded_model.h"

#include <algorithm>

#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

int64_t WeightBytes(const ModelConfig& config, DType dtype, const Mesh& mesh) {
  Device device(NewDryRunBackend(/*native_bf16=*/false, /*logit_chunk_elements=*/1), {mesh});
  Parameters parameters(device, dtype);
  NewModel(config, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  return device.allocator().usage().held_bytes;
}

DType ChooseType(const ModelSource& source, Device& device, const DeviceConfig& config) {
  // All ranks must choose alike.
  const auto own = static_cast<double>(device.backend().AvailableBytes());
  const auto available = static_cast<int64_t>(std::ranges::min(GatherFromRanks(device, own)));
  const auto bytes = [&](DType type) { return WeightBytes(source.config(), type, device.mesh()); };
  const bool wants_bf16 = config.ComputeType(device.backend()) == DType::kBF16;
  DType type = std::ranges::min(GatherFromRanks(device, wants_bf16 ? 1 : 0)) > 0 ? DType::kBF16
                                                                                 : DType::kF32;
  if (config.precision == DeviceConfig::Precision::kAuto &&
      (bytes(type) > available / 4 * 3 || source.IsBf16())) {
    type = DType::kBF16;
  }
  if (bytes(type) <= available) return type;
  Fail(ErrorCode::kResourceExhausted,
       "the weights of {} take {} in {}, but {} is available ({}). {}", source.name(),
       HumanBytes(bytes(type)), Name(type), HumanBytes(available), device.backend().Description(),
       type == DType::kF32 ? "--precision bf16 halves that"
                           : "eval can divide the experts among ranks, with --expert-ranks");
}

}  // namespace

LoadedModel::LoadedModel(const ModelSource& source, Device& device, const DeviceConfig& config)
    : parameters_(device, ChooseType(source, device, config)),
      model_(NewModel(source.config(), Scope(parameters_))) {
  parameters_.Allocate(Parameters::Use::kInference);
  source.Load(parameters_.Stored());
  parameters_.GatherValues();
}

std::unique_ptr<Tokenizer> RequireTokenizer(const ModelSource& source, const std::string& named) {
  std::unique_ptr<Tokenizer> tokenizer = source.ChosenTokenizer(named);
  if (!tokenizer) Reject("{} has no tokenizer; name one with --tokenizer", source.name());
  return tokenizer;
}

}  // namespace starmoe
