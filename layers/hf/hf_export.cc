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

// Of a shared expert that is all zeros: narrow, yet divisible among an engine's ranks.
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

bool AffectsLogits(const std::string& key, const ModelConfig& model) {
  for (const char* of_training :
       {"init_", "context", "moe.balance_loss", "moe.z_loss", "moe.capacity", "moe.drop"}) {
    if (key.starts_with(of_training)) return false;
  }
  if (key == "ffn_width") return std::ssize(model.moe.layers) < model.layers;
  if (key.starts_with("rope_scaling.")) return false;  // Every family takes these.
  return key == "moe.layers" || !key.starts_with("moe.") || !model.moe.layers.empty();
}

// Empty if the family's config, read back, is the same model.
std::string Misfit(const ModelConfig& served, const HfFamily& family) {
  using enum HfFamily::Heads;
  if ((family.heads == kDivideWidth && served.width % served.heads != 0) ||
      (family.heads == kFillWidth && served.width != served.heads * served.head_dim)) {
    return "heads that do not divide model.width evenly";
  }
  ModelConfig read_back;
  Fields::Read(TranslateHfConfig(WriteHfConfig(served, family), "export").model, read_back);
  for (const auto& [key, ours, theirs] :
       Differences(Fields::Write(served), Fields::Write(read_back))) {
    if (AffectsLogits(key, served)) return fmt::format("model.{}: {}", key, ours);
  }
  return "";
}

struct Placement {
  std::string ours;
  Shape whole;
  HfPiece piece;
};

std::vector<std::vector<Placement>> PlanShards(const ModelConfig& served, const HfFamily& family,
                                               int64_t shard_elements) {
  std::vector<std::vector<Placement>> shards(1);
  int64_t filled = 0;
  for (const auto& [name, whole] : TensorShapes(served)) {
    const HfForm form = HfForms(name, whole, served, family).at(0);
    for (const HfPiece& piece : form) {
      if (filled > 0 && filled + ElementCount(piece.shape) > shard_elements) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().push_back({name, whole, piece});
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

HfExport::HfExport(const ModelConfig& model, LinearGates gates) : model_(model) {
  if (model.IsEncoder()) Reject("only language models can be exported, not BERT or ViT");
  if (!gates.empty()) rule_ = model.moe.router->AsSoftmaxTopK();
  for (auto& [layer, gate] : gates) {
    if (gate.empty() && rule_.obstacle.empty())
      rule_.obstacle = "its logits are not linear in the token";
    gates_[fmt::format("layers.{}.moe.router.gate", layer)] = std::move(gate);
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
    if (gates_.contains(place.ours)) return gates_.at(place.ours);
    const int64_t size = ElementCount(place.piece.shape);
    const float factor = FactorOf(place.ours);
    if (factor == 0) return std::vector<float>(size);
    const Tensor run = Tensor::Empty(device, {size});
    load({{place.ours, Part(run, place.whole, place.piece.first)}});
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
