#include "layers/hf/hf_export.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/io/safetensors.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_pieces.h"

namespace starmoe {
namespace {

using nlohmann::json;

// A shared expert of zeros is this narrow, which an inference engine's ranks can still divide.
constexpr int64_t kIdleSharedWidth = 64;

ModelConfig AsServed(ModelConfig model, const SoftmaxTopK& rule, const HfFamily& family) {
  ConfigNode router = Nest("type", Encode(std::string("linear")));
  Merge(router, Nest("normalize_weights", Encode(rule.normalized)));
  Fields::Read(router, model.moe.router);
  model.moe.shared_gate &= model.moe.shared_width > 0;
  if (!family.needs_extras) return model;
  model.attention.bias = std::max(model.attention.bias, AttentionOptions::Bias::kQkv);
  if (model.moe.shared_width == 0) model.moe.shared_width = kIdleSharedWidth;
  model.moe.shared_gate = true;
  return model;
}

// Says what the family cannot express; empty if its config, read back, is the same model.
std::string Misfit(const ModelConfig& served, const HfFamily& family) {
  using enum HfFamily::Heads;
  if ((family.heads == kDivideWidth && served.width % served.heads != 0) ||
      (family.heads == kFillWidth && served.width != served.heads * served.head_dim)) {
    return "heads that do not divide model.width evenly";
  }
  ModelConfig read_back;
  Fields::Read(TranslateHfConfig(WriteHfConfig(served, family), "export").model, read_back);
  const ConfigNode keys = Fields::Write(served);
  if (served.moe.layers != read_back.moe.layers) {
    return fmt::format("model.moe.layers: {}", ToString(*keys.Find("moe.layers")));
  }
  for (const auto& [key, ours, theirs] : Differences(keys, Fields::Write(read_back))) {
    if (keys.MeaningOf(key).changes_logits) return fmt::format("model.{}: {}", key, ours);
  }
  return "";
}

struct Placement {
  ParameterInfo ours;
  HfPiece piece;
};

std::vector<std::vector<Placement>> PlanShards(const ModelConfig& served, const HfFamily& family,
                                               int64_t shard_elements) {
  std::vector<std::vector<Placement>> shards(1);
  int64_t filled = 0;
  for (const ParameterInfo& tensor : TrainedTensors(served)) {
    const HfForm form = HfForms(tensor, served, family).at(0);
    for (const HfPiece& piece : form) {
      if (filled > 0 && filled + ElementCount(piece.shape) > shard_elements) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().push_back({tensor, piece});
      filled += ElementCount(piece.shape);
    }
  }
  return shards;
}

void Append(SafetensorsWriter& file, const std::vector<float>& values, DType dtype) {
  if (dtype == DType::kF32) return file.Append(std::as_bytes(std::span(values)));
  const std::vector<BF16> rounded(values.begin(), values.end());
  file.Append(std::as_bytes(std::span(rounded)));
}

}  // namespace

HfExport::HfExport(const ModelConfig& model, LinearGates gates)
    : model_(model), gates_(std::move(gates)) {
  if (!model.PredictsTokens()) Reject("only language models can be exported, not classifiers");
  if (!model.moe.IsUniform()) {
    Reject("no family of transformers has a different number of experts, or k, in each layer");
  }
  if (!gates_.empty()) rule_ = model.moe.router->AsSoftmaxTopK();
  for (const auto& [layer, gate] : gates_) {
    if (gate.empty() && rule_.obstacle.empty())
      rule_.obstacle = "its logits are not linear in the token";
  }
  if (!rule_.obstacle.empty()) {
    Reject("this {} router cannot be folded into the linear gate that transformers has: {}",
           model.moe.router.type(), rule_.obstacle);
  }
  std::string misfits;
  for (const HfFamily& family : DecoderFamilies()) {
    if (family.architecture.empty()) continue;
    served_ = AsServed(model, rule_, family);
    family_ = &family;
    const std::string misfit = Misfit(served_, family);
    if (misfit.empty()) return;
    misfits += fmt::format("\n  {} cannot have {}", family.model_type, misfit);
  }
  Reject("no family of transformers computes this model:{}", misfits);
}

json HfExport::Config() const { return WriteHfConfig(served_, *family_); }

float HfExport::FactorOf(const std::string& name) const {
  const MoeConfig& moe = model_.moe;
  if (name.ends_with("qkv_bias"))
    return model_.attention.bias == AttentionOptions::Bias::kNone ? 0 : 1;
  if (name.ends_with("experts.down")) return static_cast<float>(rule_.weight_scale);
  if (!absl::StrContains(name, "moe.shared")) return 1;
  if (moe.shared_width == 0 || moe.shared_gate) return moe.shared_width == 0 ? 0 : 1;
  // A gate of zeros halves the shared experts' output.
  return name.ends_with("shared_gate") ? 0 : name.ends_with("down") ? 2 : 1;
}

void HfExport::WriteWeights(const Path& folder, DType dtype, int64_t shard_bytes, Device& device,
                            const std::function<void(const NamedParts&)>& load) const {
  const auto values_of = [&](const Placement& place) {
    if (place.ours.role == Role::kRouter) return gates_.at(place.ours.layer.value_or(0));
    const int64_t size = ElementCount(place.piece.shape);
    const float factor = FactorOf(place.ours.name);
    if (factor == 0) return std::vector<float>(size);
    const Tensor run = Tensor::Empty(device, {size});
    load({{place.ours.name, Part(run, place.ours.shape, place.piece.first)}});
    std::vector<float> values = run.ToFloats();
    for (float& value : values) value *= factor;
    return values;
  };

  const auto shards = PlanShards(served_, *family_, shard_bytes / SizeOf(dtype));
  json index;
  int64_t total_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    std::vector<SafetensorsWriter::Entry> entries;
    for (const Placement& place : shards[i]) {
      entries.push_back({place.piece.name, dtype, place.piece.shape});
      index["weight_map"][place.piece.name] = name;
      total_bytes += ElementCount(place.piece.shape) * SizeOf(dtype);
    }
    SafetensorsWriter file(folder / name, entries);
    for (const Placement& place : shards[i]) Append(file, values_of(place), dtype);
    file.Finish();
  }
  index["metadata"]["total_size"] = total_bytes;
  if (shards.size() > 1)
    WriteFileAtomically(folder / "model.safetensors.index.json", index.dump(2));
}

}  // namespace starmoe
