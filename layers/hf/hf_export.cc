#include "layers/hf/hf_export.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/io/safetensors.h"
#include "layers/blocks/served_router.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_pieces.h"

namespace starmoe {
namespace {

using nlohmann::json;

// A shared expert of zeros is this narrow, which an inference engine's ranks can still divide.
constexpr int64_t kIdleSharedWidth = 64;

ConfigNode ServedRouterIn(const HfFamily& family, const MoeConfig& moe, const SoftmaxTopK& rule) {
  ConfigNode router = ServedRouterKeys(rule);
  if (!family.Maps("moe.router.weight_scale")) EraseKey(router, "weight_scale");
  if (family.Implies("moe.router.fixed_bias")) Merge(router, Nest("fixed_bias", Encode(true)));
  const ConfigNode* top_groups = router.Find("top_groups");
  if (top_groups != nullptr && router.Find("group_top") == nullptr) {
    Merge(router, Nest("group_top",
                       Encode(std::max<int64_t>(1, moe.top_k / std::stoll(top_groups->text)))));
  }
  return router;
}

// Gives each layer its own entry of `mixers`, so that equal models are written alike.
ConfigNode KeysByLayer(ModelConfig model) {
  for (auto layer = std::ssize(model.mixers), period = layer; layer < model.layers; ++layer) {
    model.mixers.push_back(model.mixers[layer - period]);
  }
  model.mixers.resize(model.layers);
  return Fields::Write(model);
}

ModelConfig AsServed(ModelConfig model, const SoftmaxTopK& rule, const HfFamily& family) {
  MoeConfig& moe = model.moe;
  Fields::Read(ServedRouterIn(family, moe, rule), moe.router);
  moe.shared_gate &= moe.shared_width > 0;
  if (family.Maps("attention_scale") && model.attention.scale == 0)
    model.attention.scale = 1 / std::sqrt(model.head_dim);
  if (family.needs_qkv_bias)
    model.attention.bias = std::max(model.attention.bias, AttentionOptions::Bias::kQkv);
  if (family.Implies("moe.shared_gate")) {
    if (moe.shared_width == 0) moe.shared_width = kIdleSharedWidth;
    moe.shared_gate = true;
  }
  if (family.moe_layers == HfFamily::MoeLayers::kDeepSeek && moe.shared_width == 0)
    moe.shared_width = moe.expert_width;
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
  try {
    Fields::Read(TranslateHfConfig(WriteHfConfig(served, family), "its config").model, read_back);
  } catch (const Error& error) {
    return fmt::format("this model ({})", error.what());
  }
  const ConfigNode keys = KeysByLayer(served);
  if (served.moe.layers != read_back.moe.layers) {
    return fmt::format("model.moe.layers: {}", ToString(*keys.Find("moe.layers")));
  }
  for (const auto& [key, ours, theirs] : Differences(keys, KeysByLayer(read_back))) {
    if (key == "mixers") return "these model.mixers";
    if (keys.MeaningOf(key).changes_logits) return fmt::format("model.{}: {}", key, ours);
  }
  return "";
}

struct Placement {
  ParameterInfo ours;
  HfPiece piece;
};

std::vector<std::vector<Placement>> PlanShards(const ModelConfig& served, const HfFamily& family,
                                               int64_t shard_elements,
                                               const HfExport::Source& source) {
  std::vector<std::vector<Placement>> shards(1);
  int64_t filled = 0;
  for (const auto& [tensor, forms] : MapTensors(served, family)) {
    if (tensor.role == Role::kPooler && !source.has(tensor.name)) continue;
    for (HfPiece piece : forms.at(0)) {
      if (!served.labels.empty() && !absl::StrContains(piece.name, "classifier"))
        piece.name.insert(0, family.prefix);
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
  if (model.ReadsLeftToRight() ? !model.PredictsTokens() : !model.moe.layers.empty()) {
    Reject("of classifiers, only a dense BERT or ViT can be exported");
  }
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
  for (const HfFamily& family : model.ReadsLeftToRight() ? DecoderFamilies() : EncoderFamilies()) {
    if (family.architecture.empty() || family.Maps("image.size") != model.ReadsImages()) continue;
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
  if (absl::StrContains(name, "moe.experts.down") && !family_->Maps("moe.router.weight_scale")) {
    return static_cast<float>(rule_.weight_scale);
  }
  // A gate of zeros halves the shared experts' output.
  return absl::StrContains(name, "moe.shared.down") && served_.moe.shared_gate &&
                 !model_.moe.shared_gate
             ? 2
             : 1;
}

void HfExport::WriteWeights(const Path& folder, DType dtype, int64_t shard_bytes,
                            const Source& source) const {
  // What only the family has is zero.
  const auto values_of = [&](const ParameterInfo& tensor, int64_t first, int64_t count) {
    if (tensor.name.ends_with("moe.router.gate")) {
      const auto gate = gates_.at(tensor.layer.value_or(0)).begin() + first;
      return std::vector(gate, gate + count);
    }
    if (!source.has(tensor.name)) return std::vector<float>(count);
    const Tensor run = Tensor::Empty(source.device, {count});
    source.load({{tensor.name, Part(run, tensor.shape, first)}});
    std::vector<float> values = run.ToFloats();
    const float factor = FactorOf(tensor.name);
    for (float& value : values) value *= factor;
    return values;
  };
  // A selection bias stays in fp32, as its makers keep it.
  const auto type_of = [&](const Placement& place) {
    return place.ours.is_state && place.ours.role == Role::kRouter ? DType::kF32 : dtype;
  };

  const auto shards = PlanShards(served_, *family_, shard_bytes / SizeOf(dtype), source);
  json index;
  int64_t total_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    std::vector<SafetensorsWriter::Entry> entries;
    for (const Placement& place : shards[i]) {
      entries.push_back({place.piece.name, type_of(place), place.piece.TheirShape()});
      index["weight_map"][place.piece.name] = name;
      total_bytes += ElementCount(place.piece.shape) * SizeOf(type_of(place));
    }
    SafetensorsWriter file(folder / name, entries);
    for (const Placement& place : shards[i]) {
      const HfPiece& piece = place.piece;
      for (int64_t at = 0, size = ElementCount(piece.shape); at < size; at += piece.BlockSize()) {
        std::vector<float> block =
            values_of(place.ours, piece.first + at, std::min(piece.BlockSize(), size - at));
        piece.ToTheirs(block);
        Append(file, block, type_of(place));
      }
    }
    file.Finish();
  }
  index["metadata"]["total_size"] = total_bytes;
  if (shards.size() > 1)
    WriteFileAtomically(folder / "model.safetensors.index.json", index.dump(2));
}

}  // namespace starmoe
