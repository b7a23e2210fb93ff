#include "layers/hf/hf_tensors.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <vector>

#include "engine/base/error.h"
#include "engine/io/json_file.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

using Place = HfFolder::Place;

constexpr const char* kSafetensorsFile = "model.safetensors";
constexpr const char* kTorchFile = "pytorch_model.bin";

std::set<std::string> ShardNames(const Path& index) {
  std::set<std::string> names;
  try {
    const nlohmann::json content = ReadJsonObject(index);
    for (const auto& file : content.at("weight_map")) names.insert(file.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    Reject("{}: {}", index.string(), error.what());
  }
  if (names.empty()) Reject("{} names no files", index.string());
  for (const std::string& name : names) {
    if (Path(name).has_parent_path() || name == "..") {
      Reject("{}: {} is outside the folder", index.string(), name);
    }
  }
  return names;
}

// Names the folder's files of weights, if it has any.
std::set<std::string> WeightFiles(const HfFolder& folder) {
  for (const std::string single : {kSafetensorsFile, kTorchFile}) {
    if (folder.Locate(single) != Place::kNowhere) return {single};
    if (folder.Has(single + ".index.json")) return ShardNames(folder.Get(single + ".index.json"));
  }
  return {};
}

// Old files of BERT call a LayerNorm's tensors gamma and beta. A decoder that was saved without
// its head, as LlamaModel is, has no "model." before its names, and a multimodal model has more.
std::string StandardName(const std::string& name, const HfFamily& family) {
  if (!family.is_encoder()) {
    if (absl::string_view rest = name; absl::ConsumePrefix(&rest, "model.language_model."))
      return "model." + std::string(rest);
    const bool is_bare = name.starts_with("embed_tokens.") || name.starts_with("layers.") ||
                         name.starts_with("norm.");
    return is_bare ? "model." + name : name;
  }
  return absl::StrReplaceAll(
      absl::StripPrefix(name, family.prefix),
      {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}});
}

bool HaveSameValues(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  if (a.bytes.data() == b.bytes.data() && a.dtype == b.dtype && a.strides == b.strides) return true;
  const int64_t count = ElementCount(a.shape);
  std::vector<float> left, right;
  for (int64_t first = 0; first < count && left == right; first += kTransferElements) {
    left.resize(std::min(kTransferElements, count - first));
    right.resize(left.size());
    ReadFloats(a, first, left);
    ReadFloats(b, first, right);
    ForgetMappedPages(a, a.bytes);
    ForgetMappedPages(b, b.bytes);
  }
  return left == right;
}

}  // namespace

Place HfTensors::Locate(const HfFolder& folder) {
  const std::set<std::string> files = WeightFiles(folder);
  Place farthest = files.empty() ? Place::kNowhere : Place::kHere;
  for (const std::string& file : files) farthest = std::max(farthest, folder.Locate(file));
  return farthest;
}

HfTensors::HfTensors(const HfFolder& folder, const HfFamily& family) : origin_(folder.name()) {
  const std::set<std::string> files = WeightFiles(folder);
  if (files.empty()) {
    Reject("{}", folder.Lacks(fmt::format("weights: no {} or {}, nor an index of their shards",
                                          kSafetensorsFile, kTorchFile)));
  }
  // No shard is downloaded if another is missing.
  for (const std::string& file : files) {
    if (folder.Locate(file) == Place::kNowhere) Reject("{}", folder.Lacks(file));
  }
  for (const std::string& file : files) {
    const Path path = folder.Get(file);
    const auto& tensors = file.ends_with(".bin") ? torch_files_.emplace_back(path).tensors()
                                                 : safetensors_.emplace_back(path).tensors();
    for (const auto& [name, tensor] : tensors) {
      if (!by_name_.emplace(StandardName(name, family), &tensor).second) {
        Reject("{} has {} twice", origin_, name);
      }
    }
  }
}

bool HfTensors::HasOwnHead() const {
  if (!by_name_.contains(kHfEmbedding) || !by_name_.contains(kHfHead)) return false;
  const StoredTensor &embedding = *by_name_.at(kHfEmbedding), &head = *by_name_.at(kHfHead);
  if (head.bytes.empty()) return false;
  return !HoldsFloats(embedding) || !HoldsFloats(head) || !HaveSameValues(embedding, head);
}

}  // namespace starmoe
