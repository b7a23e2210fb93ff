#include "recipes/model/starting_point.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <set>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/tensor/device_factory.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

std::vector<int64_t> UpcycledLayers(const ModelConfig& parent, const ModelConfig& model) {
  std::vector<int64_t> layers;
  std::ranges::set_difference(model.moe.layers, parent.moe.layers, std::back_inserter(layers));
  return layers;
}

bool HasSameFreeExperts(const ModelConfig& parent, const ModelConfig& model) {
  return parent.moe.router->Free() == model.moe.router->Free();
}

// A head for other labels is kept if it has as many, as transformers does.
bool IsNew(const ParameterInfo& tensor, const StoredModel& parent, const ModelConfig& model) {
  if (tensor.role == Role::kHead && !model.PredictsTokens()) {
    return parent.config().labels.size() != model.labels.size();
  }
  if (tensor.role == Role::kRouter && !HasSameFreeExperts(parent.config(), model)) {
    return std::ranges::none_of(ListParameters(parent.config()), [&](const ParameterInfo& stored) {
      return stored.name == tensor.name && stored.shape == tensor.shape;
    });
  }
  return (tensor.role == Role::kRouter || tensor.role == Role::kPooler) && !parent.Has(tensor.name);
}

bool IsUpcycled(const ParameterInfo& tensor, const StoredModel& parent) {
  return tensor.role == Role::kExpert && !parent.Has(tensor.name);
}

// A router that its loaded tensors have already made the same is left as it is.
void HandOverGates(const StoredModel& stored, const LinearGates& gates, const Model& model) {
  const MoeConfig& moe = model.config().moe;
  const bool same_type = moe.router.type() == stored.config().moe.router.type();
  const bool same_choices = HasSameFreeExperts(stored.config(), model.config());
  // A router that selects in another way has other routes, even with the same gate.
  const auto selection_of = [](const MoeConfig& config) {
    const SoftmaxTopK rule = config.router->AsSoftmaxTopK();
    return std::pair(rule.obstacle.empty(), ToString(rule.variations));
  };
  const MoeConfig& theirs = stored.config().moe;
  const bool selects_alike =
      same_type || theirs.layers.empty() || selection_of(theirs) == selection_of(moe);
  bool handed = false, lost = !(same_choices && selects_alike) && !gates.empty();
  for (auto [layer, values] : gates) {
    if (!moe.Has(layer)) continue;
    if (values.empty()) {
      lost |= !same_type;
      continue;
    }
    const RouterSetup& n = model.router(layer).setup();
    if (!same_choices) values.resize(n.real_experts() * n.width);
    values.resize(n.experts * n.width);  // New free experts start with logits of 0.
    const Tensor gate = Tensor::FromFloats(model.device(), {n.experts, n.width}, values);
    if (HasGate(model.router(layer), gate)) continue;
    model.router(layer).StartFrom(gate);
    (HasGate(model.router(layer), gate) ? handed : lost) = true;
  }
  if (lost) {
    Warn("this {} router cannot take over the routes of {}, so they change", moe.router.type(),
         stored.name());
  } else if (handed) {
    Inform("this {} router takes over the routes of {}", moe.router.type(), stored.name());
  }
}

}  // namespace

// Experts that are copies, under weights that sum to 1, compute what the dense layer did.
ConfigNode InheritedModel(const StoredModel& stored, const ConfigNode* own) {
  ConfigNode model = stored.model();
  EraseKey(model,
           "moe.router.basis_init");  // It would replace the basis that the parent has learned.
  const auto gives = [&](const char* key) { return own != nullptr && own->Find(key) != nullptr; };
  const bool asks_for_experts = gives("moe.layers") || gives("moe.experts") || gives("moe.top_k") ||
                                gives("moe.router.type") || gives("moe.from_dense");
  if (!stored.config().moe.layers.empty() || !asks_for_experts) return model;
  EraseKey(model, "moe");
  const auto set = [&](const char* key, ConfigNode value) {
    value.origin = stored.name();
    Merge(model, Nest(key, std::move(value)));
  };
  if (stored.config().moe.ExpertShape().gated())
    set("moe.expert_width", Encode(stored.config().ffn_width));
  set("moe.router.normalize_weights", Encode(true));
  return model;
}

void CheckCanStartFrom(const StoredModel& stored, const ModelConfig& model,
                       const ConfigNode& section) {
  const ModelConfig& parent = stored.config();
  const auto origin = [&](const std::string& key) {
    const ConfigNode* node = section.Find(key);
    return (node != nullptr ? node : &section)->origin;
  };
  // Fewer layers, another k or another router still fit the parent's weights.
  const ConfigNode theirs = Fields::Write(parent), ours = Fields::Write(model);
  for (const auto& [key, before, after] : Differences(theirs, ours)) {
    const bool has_other_shapes = theirs.MeaningOf(key).impact == Impact::kShapes &&
                                  ours.MeaningOf(key).impact == Impact::kShapes;
    if (!has_other_shapes && (key != "layers" || model.layers < parent.layers)) continue;
    Reject("{}: model.{} is {}, but the weights in {} have {}", origin(key), key, after,
           stored.name(), before);
  }
  for (const int64_t layer : parent.moe.layers) {
    if (layer >= model.layers) continue;
    if (!model.moe.Has(layer)) {
      Reject("{}: model.moe.layers leaves out layer {}, which has experts in {}",
             origin("moe.layers"), layer, stored.name());
    }
    const int64_t had = parent.moe.OfLayer(layer).experts, has = model.moe.OfLayer(layer).experts;
    if (had == has) continue;
    Reject("{}: model.moe.experts is {}, but the weights in {} have {} in layer {}",
           origin("moe.experts"), has, stored.name(), had, layer);
  }
  if (model.PredictsTokens() && !parent.PredictsTokens()) {
    Reject("{}: {} is a classifier, so it has no head for the next token", origin("labels"),
           stored.name());
  }
  if (UpcycledLayers(parent, model).empty()) return;
  if (model.moe.separate_norms) {
    Reject("{}: model.moe.separate_norms needs norms that the dense layers of {} lack",
           origin("moe.separate_norms"), stored.name());
  }
  const bool splits = model.moe.from_dense == MoeConfig::FromDense::kSplit;
  const int64_t width = parent.ffn_width / (splits ? model.moe.experts : 1);
  if (model.moe.expert_width != width || model.moe.shared_width > 0 ||
      (splits && model.ffn_width != parent.ffn_width)) {
    Reject(
        "{}: experts that are {} from the dense layers of {} need model.moe.expert_width {} "
        "and model.moe.shared_width 0",
        origin(model.moe.shared_width > 0 ? "moe.shared_width" : "moe.expert_width"),
        splits ? "split" : "copied", stored.name(), width);
  }
}

void PreflightStartFrom(const StoredModel& stored, const ModelConfig& model) {
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  const Tensor element = Tensor::Empty(device, {1});
  NamedParts parts;
  for (const ParameterInfo& tensor : ListParameters(model)) {
    if (IsNew(tensor, stored, model) || IsUpcycled(tensor, stored)) continue;
    parts[tensor.name] = Part(element, tensor.shape, 0);
  }
  stored.Load(parts);
}

void StartFrom(const StoredModel& stored, const Model& model, Parameters& parameters,
               uint64_t seed) {
  const ModelConfig& config = model.config();
  const std::vector<int64_t> upcycled = UpcycledLayers(stored.config(), config);
  const NamedParts all = parameters.Stored();
  NamedParts filled, as_they_are;
  bool head_is_new = false;
  for (const Parameters::Member& member : parameters.declared()) {
    const ParameterInfo& tensor = member.info;
    if (IsNew(tensor, stored, config)) {
      head_is_new |= tensor.role == Role::kHead;
      continue;
    }
    filled[tensor.name] = all.at(tensor.name);
    if (!IsUpcycled(tensor, stored)) as_they_are[tensor.name] = all.at(tensor.name);
  }
  stored.Load(as_they_are);
  LinearGates gates = stored.Gates();
  for (const int64_t layer : upcycled) {
    std::vector<float> gate = Upcycle(stored, layer, config.moe.OfLayer(layer), filled);
    if (!gate.empty()) gates[layer] = std::move(gate);
  }
  parameters.Initialize(seed, filled);

  if (!upcycled.empty()) {
    Inform("upcycling {} of {} layers: each expert starts as a {} of the dense layer",
           upcycled.size(), config.layers,
           config.moe.from_dense == MoeConfig::FromDense::kSplit ? "part" : "copy");
  }
  if (head_is_new) Inform("the head is new, with {} outputs", config.labels.size());
  HandOverGates(stored, gates, model);
}

}  // namespace starmoe
