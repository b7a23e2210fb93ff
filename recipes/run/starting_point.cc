#include "recipes/run/starting_point.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <set>

#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/math.h"
#include "engine/tensor/device_factory.h"
#include "recipes/run/upcycling.h"

namespace starmoe {
namespace {

std::vector<int64_t> UpcycledLayers(const ModelConfig& parent, const ModelConfig& model) {
  std::vector<int64_t> layers;
  std::ranges::set_difference(model.moe.layers, parent.moe.layers, std::back_inserter(layers));
  return layers;
}

// Fewer layers, another k or another router still fit a source's weights; these changes do not.
std::set<std::string> ShapeKeys(const ModelConfig& parent, const ModelConfig& model) {
  std::set<std::string> keys = {"width",      "heads",          "kv_heads", "head_dim",
                                "vocab_size", "attention_bias", "qk_norm",  "segments",
                                "image.size", "image.patch"};
  if (model.IsEncoder()) keys.insert("context");
  if (model.layers > parent.layers) keys.insert("layers");
  if (model.tie_embeddings != parent.tie_embeddings) keys.insert("tie_embeddings");
  if (std::ssize(model.moe.layers) < model.layers) keys.insert("ffn_width");
  if (!parent.moe.layers.empty()) {
    keys.insert({"moe.experts", "moe.expert_width", "moe.shared_width", "moe.shared_gate"});
  }
  return keys;
}

// A head for other labels is kept if it has as many, as transformers does.
bool IsNew(const std::string& name, const ModelSource& source, const ModelConfig& model) {
  if (model.IsEncoder() && name.starts_with("head")) {
    return source.config().labels.size() != model.labels.size();
  }
  return !source.Has(name) && (absl::StrContains(name, ".router.") || name.starts_with("pooler"));
}

bool IsUpcycled(const std::string& name, const ModelSource& source) {
  return !source.Has(name) && absl::StrContains(name, ".moe.experts.");
}

bool HasGate(const Router& router, const Tensor& gate) {
  const Tensor own = router.LinearGate();
  if (!own) return false;
  const Tensor error = own - gate;
  return Sum(error * error).Item() <= 1e-10 * Sum(gate * gate).Item();
}

// A router that its loaded tensors have already made the same is left as it is.
void HandOverGates(const ModelSource& source, const LinearGates& gates, const Model& model) {
  const MoeConfig& moe = model.config().moe;
  const bool same_type = moe.router.type() == source.config().moe.router.type();
  bool handed = false, lost = false;
  for (const auto& [layer, values] : gates) {
    if (!moe.Has(layer)) continue;
    if (values.empty()) {
      lost |= !same_type;
      continue;
    }
    const Tensor gate = Tensor::FromFloats(model.device(), {moe.experts, moe.model_width}, values);
    if (HasGate(model.router(layer), gate)) continue;
    model.router(layer).StartFrom(gate);
    (HasGate(model.router(layer), gate) ? handed : lost) = true;
  }
  if (lost) {
    Warn("this {} router cannot take over the routes of {}, so they change", moe.router.type(),
         source.name());
  } else if (handed) {
    Inform("this {} router takes over the routes of {}", moe.router.type(), source.name());
  }
}

}  // namespace

// Experts that are copies, under weights that sum to 1, compute what the dense layer did.
ConfigNode InheritedModel(const ModelSource& source, const ConfigNode* own) {
  ConfigNode model = source.model();
  const auto gives = [&](const char* key) { return own != nullptr && own->Find(key) != nullptr; };
  const bool asks_for_experts = gives("moe.layers") || gives("moe.experts") || gives("moe.top_k") ||
                                gives("moe.router.type") || gives("moe.from_dense");
  if (!source.config().moe.layers.empty() || !asks_for_experts) return model;
  std::erase_if(model.children, [](const ConfigNode& child) { return child.key == "moe"; });
  const auto set = [&](const char* key, ConfigNode value) {
    value.origin = source.name();
    Merge(model, Nest(key, std::move(value)));
  };
  if (!source.config().IsEncoder()) set("moe.expert_width", Encode(source.config().ffn_width));
  set("moe.router.normalize_weights", Encode(true));
  return model;
}

void CheckCanStartFrom(const ModelSource& source, const ModelConfig& model,
                       const ConfigNode& section) {
  const ModelConfig& parent = source.config();
  const auto origin = [&](const std::string& key) {
    const ConfigNode* node = section.Find(key);
    return (node != nullptr ? node : &section)->origin;
  };
  if (model.family != parent.family) {
    Reject("{}: model.family is not that of {}", origin("family"), source.name());
  }
  const std::set<std::string> kept = ShapeKeys(parent, model);
  for (const auto& [key, before, after] :
       Differences(Fields::Write(parent), Fields::Write(model))) {
    const bool is_open = key == "vocab_size" && model.vocab_size == 0;
    if (!kept.contains(key) || is_open) continue;
    Reject("{}: model.{} is {}, but the weights in {} have {}", origin(key), key, after,
           source.name(), before);
  }
  for (const int64_t layer : parent.moe.layers) {
    if (layer >= model.layers || model.moe.Has(layer)) continue;
    Reject("{}: model.moe.layers leaves out layer {}, which has experts in {}",
           origin("moe.layers"), layer, source.name());
  }
  if (UpcycledLayers(parent, model).empty()) return;
  const bool splits = model.moe.from_dense == MoeConfig::FromDense::kSplit;
  const int64_t width = parent.ffn_width / (splits ? model.moe.experts : 1);
  if (model.moe.expert_width != width || model.moe.shared_width > 0 ||
      (splits && model.ffn_width != parent.ffn_width)) {
    Reject(
        "{}: experts that are {} from the dense layers of {} need model.moe.expert_width {} "
        "and model.moe.shared_width 0",
        origin(model.moe.shared_width > 0 ? "moe.shared_width" : "moe.expert_width"),
        splits ? "split" : "copied", source.name(), width);
  }
}

void RehearseStartFrom(const ModelSource& source, const ModelConfig& model) {
  Device dry_run(NewDryRunBackend(/*native_bf16=*/false, /*logit_chunk_elements=*/1));
  Parameters parameters(dry_run, DType::kF32);
  NewModel(model, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);

  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  const Tensor element = Tensor::Empty(device, {1});
  NamedParts parts;
  for (const auto& [name, part] : parameters.Stored()) {
    if (IsNew(name, source, model) || IsUpcycled(name, source)) continue;
    parts[name] = Part(element, part.whole, 0);
  }
  source.Load(parts);
}

void StartFrom(const ModelSource& source, const Model& model, Parameters& parameters,
               uint64_t seed) {
  const ModelConfig& config = model.config();
  const std::vector<int64_t> upcycled = UpcycledLayers(source.config(), config);
  NamedParts filled, as_they_are;
  for (const auto& [name, part] : parameters.Stored()) {
    if (IsNew(name, source, config)) continue;
    filled[name] = part;
    if (!IsUpcycled(name, source)) as_they_are[name] = part;
  }
  source.Load(as_they_are);
  LinearGates gates = source.Gates();
  for (const int64_t layer : upcycled) {
    std::vector<float> gate = Upcycle(source, layer, config.moe, filled);
    if (!gate.empty()) gates[layer] = std::move(gate);
  }
  parameters.Initialize(seed, filled);

  if (!upcycled.empty()) {
    Inform("upcycling {} of {} layers: each expert starts as a {} of the dense layer",
           upcycled.size(), config.layers,
           config.moe.from_dense == MoeConfig::FromDense::kSplit ? "part" : "copy");
  }
  if (config.IsEncoder() && !filled.contains("head")) {
    Inform("the head is new, with {} outputs", config.labels.size());
  }
  HandOverGates(source, gates, model);
}

}  // namespace starmoe
