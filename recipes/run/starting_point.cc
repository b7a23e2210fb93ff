#include "recipes/run/starting_point.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <set>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

std::vector<int64_t> UpcycledLayers(const LlamaConfig& parent, const LlamaConfig& model) {
  std::vector<int64_t> layers;
  std::ranges::set_difference(model.moe.layers, parent.moe.layers, std::back_inserter(layers));
  return layers;
}

// Fewer layers, another k or another router still fit a source's weights; these changes do not.
std::set<std::string> ShapeKeys(const LlamaConfig& parent, const LlamaConfig& model) {
  std::set<std::string> keys = {"width",      "heads",          "kv_heads", "head_dim",
                                "vocab_size", "attention_bias", "qk_norm"};
  if (model.layers > parent.layers) keys.insert("layers");
  if (model.tie_embeddings != parent.tie_embeddings) keys.insert("tie_embeddings");
  if (std::ssize(model.moe.layers) < model.layers) keys.insert("ffn_width");
  if (!parent.moe.layers.empty()) {
    keys.insert({"moe.experts", "moe.expert_width", "moe.shared_width", "moe.shared_gate"});
  }
  return keys;
}

// Loads a dense layer's tensor into every expert of which this rank holds a part.
void CopyToExperts(const ModelSource& source, const std::string& dense_name, const Part& experts) {
  const Shape dense(experts.whole.begin() + 1, experts.whole.end());
  const int64_t each = ElementCount(dense), size = experts.values.size();
  for (int64_t done = 0, count = 0; done < size; done += count) {
    const int64_t within = (experts.first + done) % each;
    count = std::min(each - within, size - done);
    source.Load({{dense_name, Part(experts.values.Slice(done, {count}), dense, within)}});
  }
}

bool HasGate(const Router& router, const Tensor& gate) {
  const Tensor own = router.LinearGate();
  if (!own) return false;
  const Tensor error = own - gate;
  return Sum(error * error).Item() <= 1e-10 * Sum(gate * gate).Item();
}

// A router that its loaded tensors have already made the same is left as it is.
void HandOverGates(const ModelSource& source, const Llama& model) {
  const MoeConfig& moe = model.config().moe;
  const bool same_type = moe.router.type() == source.config().moe.router.type();
  bool handed = false, lost = false;
  for (const auto& [layer, values] : source.Gates()) {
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
  const bool asks_for_experts =
      gives("moe.layers") || gives("moe.experts") || gives("moe.top_k") || gives("moe.router.type");
  if (!source.config().moe.layers.empty() || !asks_for_experts) return model;
  std::erase_if(model.children, [](const ConfigNode& child) { return child.key == "moe"; });
  const auto set = [&](const char* key, ConfigNode value) {
    value.origin = source.name();
    Merge(model, Nest(key, std::move(value)));
  };
  set("moe.expert_width", Encode(source.config().ffn_width));
  set("moe.router.normalize_weights", Encode(true));
  return model;
}

void CheckCanStartFrom(const ModelSource& source, const LlamaConfig& model,
                       const ConfigNode& section) {
  const LlamaConfig& parent = source.config();
  const auto origin = [&](const std::string& key) {
    const ConfigNode* node = section.Find(key);
    return (node != nullptr ? node : &section)->origin;
  };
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
  if (model.moe.expert_width != parent.ffn_width || model.moe.shared_width > 0) {
    Reject(
        "{}: experts that are copied from the dense layers of {} need model.moe.expert_width {} "
        "and model.moe.shared_width 0",
        origin(model.moe.shared_width > 0 ? "moe.shared_width" : "moe.expert_width"), source.name(),
        parent.ffn_width);
  }
}

void StartFrom(const ModelSource& source, const Llama& model, Parameters& parameters,
               uint64_t seed) {
  const LlamaConfig &parent = source.config(), &config = model.config();
  NamedParts filled, as_they_are;
  for (const auto& [name, part] : parameters.Stored()) {
    if (!source.Has(name) && absl::StrContains(name, ".router.")) continue;
    filled[name] = part;
    const std::string dense_name = absl::StrReplaceAll(name, {{".moe.experts.", ".ffn."}});
    if (!source.Has(name) && source.Has(dense_name)) {
      CopyToExperts(source, dense_name, part);
    } else {
      as_they_are[name] = part;
    }
  }
  source.Load(as_they_are);
  parameters.Initialize(seed, filled);

  if (const std::vector<int64_t> layers = UpcycledLayers(parent, config); !layers.empty()) {
    Inform("upcycling {} of {} layers: each expert starts as a copy of the dense layer",
           layers.size(), config.layers);
  }
  HandOverGates(source, model);
}

}  // namespace starmoe
