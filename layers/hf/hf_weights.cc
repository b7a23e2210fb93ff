#include "layers/hf/hf_weights.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

// One of our tensors is the named ones of theirs, end to end; with {E}, for each expert in turn.
// Where releases of transformers differ there is a row for each layout.
struct NameMapping {
  std::string ours;
  std::vector<std::string> theirs;
};

const std::vector<NameMapping>& MixtralNames() {
  const std::string layer = "model.layers.{N}.", moe = layer + "block_sparse_moe.";
  static const std::vector<NameMapping> names = {
      {"embedding", {"model.embed_tokens.weight"}},
      {"norm", {"model.norm.weight"}},
      {"head", {"lm_head.weight"}},
      {"attention_norm", {layer + "input_layernorm.weight"}},
      {"attention.qkv",
       {layer + "self_attn.q_proj.weight", layer + "self_attn.k_proj.weight",
        layer + "self_attn.v_proj.weight"}},
      {"attention.out", {layer + "self_attn.o_proj.weight"}},
      {"ffn_norm", {layer + "post_attention_layernorm.weight"}},
      {"moe.router.gate", {moe + "gate.weight"}},
      {"moe.router.gate", {layer + "mlp.gate.weight"}},
      {"moe.experts.gate_up", {moe + "experts.{E}.w1.weight", moe + "experts.{E}.w3.weight"}},
      {"moe.experts.gate_up", {layer + "mlp.experts.gate_up_proj"}},
      {"moe.experts.down", {moe + "experts.{E}.w2.weight"}},
      {"moe.experts.down", {layer + "mlp.experts.down_proj"}},
  };
  return names;
}

// "layers.3.attention.out" -> "3", "attention.out"
std::pair<std::string, std::string> SplitLayer(const std::string& name) {
  if (!name.starts_with("layers.")) return {"", name};
  const std::vector<std::string> parts = absl::StrSplit(name, absl::MaxSplits('.', 2));
  return {parts[1], parts[2]};
}

std::set<std::string> ShardNames(const Path& index) {
  std::set<std::string> names;
  try {
    const auto content = nlohmann::json::parse(ReadFile(index));
    for (const auto& file : content.at("weight_map")) names.insert(file.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    Reject("{}: {}", index.string(), error.what());
  }
  for (const std::string& name : names) {
    if (Path(name).has_parent_path()) Reject("{}: {} is outside the folder", index.string(), name);
  }
  return names;
}

}  // namespace

HfWeights::HfWeights(Path folder) : folder_(std::move(folder)) {
  const Path single = folder_ / "model.safetensors",
             index = folder_ / "model.safetensors.index.json";
  if (std::filesystem::exists(single) || !std::filesystem::exists(index)) {
    Open(single);
  } else {
    for (const std::string& name : ShardNames(index)) Open(folder_ / name);
  }
}

void HfWeights::Open(const Path& file) {
  for (const auto& [name, tensor] : files_.emplace_back(file).tensors()) stored_[name] = &tensor;
}

bool HfWeights::Covers(const std::string& name) {
  return std::ranges::count(MixtralNames(), SplitLayer(name).second, &NameMapping::ours) > 0;
}

std::vector<std::string> HfWeights::PartsOf(const std::string& name, const Shape& shape) const {
  const auto [layer, local_name] = SplitLayer(name);
  std::vector<std::string> missing;
  for (const NameMapping& mapping : MixtralNames()) {
    if (mapping.ours != local_name) continue;
    const bool for_each_expert = mapping.theirs.front().find("{E}") != std::string::npos;
    std::vector<std::string> parts;
    for (int64_t expert = 0; expert < (for_each_expert ? shape[0] : 1); ++expert) {
      for (const std::string& pattern : mapping.theirs) {
        parts.push_back(
            absl::StrReplaceAll(pattern, {{"{N}", layer}, {"{E}", std::to_string(expert)}}));
      }
    }
    const auto absent = std::ranges::find_if(
        parts, [&](const std::string& part) { return !stored_.contains(part); });
    if (absent == parts.end()) return parts;
    missing.push_back(*absent);
  }
  Reject("{} has no tensor {}", folder_.string(),
         missing.empty() ? "for " + name : fmt::format("{}", fmt::join(missing, " or ")));
}

void HfWeights::Load(const NamedParts& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    const std::vector<std::string> parts = PartsOf(name, tensor.whole);
    const int64_t size = ElementCount(tensor.whole);
    int64_t filled = 0;
    for (const std::string& part : parts) {
      const StoredTensor& stored = *stored_.at(part);
      const int64_t end = filled + ElementCount(stored.shape);
      const bool fits = &part == &parts.back() ? end == size : end < size;
      if (!fits || stored.shape.empty() || stored.shape.back() != tensor.whole.back()) {
        Reject("{} is {} in {}, which does not fit this model's {} of {}", part,
               ToString(stored.shape), folder_.string(), name, ToString(tensor.whole));
      }
      LoadTensor(stored, tensor, std::exchange(filled, end));
    }
  }
}

}  // namespace starmoe
