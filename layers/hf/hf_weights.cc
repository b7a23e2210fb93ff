#include "layers/hf/hf_weights.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "engine/base/error.h"
#include "engine/io/json_file.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kEmbedding = "model.embed_tokens.weight";

std::set<std::string> ShardNames(const Path& index) {
  std::set<std::string> names;
  try {
    const nlohmann::json content = ReadJsonObject(index);
    for (const auto& file : content.at("weight_map")) names.insert(file.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    Reject("{}: {}", index.string(), error.what());
  }
  for (const std::string& name : names) {
    if (Path(name).has_parent_path() || name == "..") {
      Reject("{}: {} is outside the folder", index.string(), name);
    }
  }
  return names;
}

// Old files of BERT call a LayerNorm's tensors gamma and beta.
std::string StandardName(const std::string& name, const HfFamily& family) {
  return absl::StrReplaceAll(
      absl::StripPrefix(name, family.prefix),
      {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}});
}

// ViT's embeddings have leading dimensions of 1, and its patches are a convolution's kernel.
bool SameLayout(const Shape& a, const Shape& b) {
  const auto rows = [](const Shape& shape) {
    const auto* first = std::ranges::find_if(shape, [](int64_t size) { return size != 1; });
    return first != shape.end() ? *first : 1;
  };
  if (a.size() == b.size()) return a == b;
  return ElementCount(a) == ElementCount(b) && rows(a) == rows(b);
}

}  // namespace

HfWeights::HfWeights(const HfFolder& folder, const ModelConfig& model, const HfFamily& family)
    : source_(folder.name()) {
  if (folder.Has(kSingleFile)) {
    Open(folder.Get(kSingleFile), family);
  } else if (folder.Has(kIndexFile)) {
    for (const std::string& name : ShardNames(folder.Get(kIndexFile)))
      Open(folder.Get(name), family);
  } else {
    Reject("{}; transformers' save_pretrained converts other formats",
           folder.Lacks(fmt::format("{} or {}", kSingleFile, kIndexFile)));
  }
  for (const auto& [name, shape] : TensorShapes(model)) {
    const std::vector<HfForm> forms = HfForms(name, shape, model, family);
    // A BERT that was saved for masked words has no pooler.
    if (name.starts_with("pooler") && !stored_.contains(forms.at(0).front().name)) continue;
    tensors_[name] = {shape, FindForm(forms)};
  }
  RejectUnused(model, family);
}

void HfWeights::Open(const Path& file, const HfFamily& family) {
  for (const auto& [name, tensor] : files_.emplace_back(file).tensors()) {
    if (!stored_.emplace(StandardName(name, family), &tensor).second)
      Reject("{} has {} twice", source_, name);
  }
}

HfForm HfWeights::FindForm(const std::vector<HfForm>& forms) const {
  const auto is_there = [&](const HfForm& form) { return stored_.contains(form.front().name); };
  const auto found = std::ranges::find_if(forms, is_there);
  const HfForm& form = found != forms.end() ? *found : forms.at(0);
  for (const HfPiece& piece : form) {
    if (!stored_.contains(piece.name)) Reject("{} has no tensor {}", source_, piece.name);
    const Shape& shape = stored_.at(piece.name)->shape;
    if (SameLayout(shape, piece.shape)) continue;
    Reject("{} is {} in {}, but its config.json makes it {}", piece.name, ToString(shape), source_,
           ToString(piece.shape));
  }
  return form;
}

// A tensor that is left over means that the config has been misunderstood.
void HfWeights::RejectUnused(const ModelConfig& model, const HfFamily& family) const {
  std::map<std::string, const StoredTensor*> unused = stored_;
  for (const auto& [name, entry] : tensors_) {
    for (const HfPiece& piece : entry.form) unused.erase(piece.name);
  }
  for (const auto& [name, tensor] : unused) {
    if (name.ends_with("rotary_emb.inv_freq") || tensor->bytes.empty()) continue;
    if (name.ends_with("shared_expert_gate.weight") && model.moe.shared_width == 0) continue;
    const auto starts = [&](const std::string& start) { return name.starts_with(start); };
    if (std::ranges::any_of(family.ignored, starts)) continue;
    if (name != "lm_head.weight" || model.IsEncoder()) {
      Reject("{} has the tensor {}, for which its config.json gives no use", source_, name);
    }
    const bool is_copy = std::ranges::equal(tensor->bytes, stored_.at(kEmbedding)->bytes);
    ForgetMappedPages(tensor->bytes);
    if (!is_copy) Reject("{} sets tie_word_embeddings, but its {} is another", source_, name);
  }
}

bool HfWeights::IsBf16() const {
  const Entry& any = tensors_.at("layers.0.attention.out");
  return stored_.at(any.form.front().name)->dtype == "BF16";
}

void HfWeights::Load(const NamedParts& parts) const {
  for (const auto& [name, part] : parts) {
    if (!Has(name)) Reject("{} has no tensor for {}", source_, name);
    const Entry& entry = tensors_.at(name);
    if (entry.shape != part.whole) {
      Reject("{} is {} in {}, but {} in this model", name, ToString(entry.shape), source_,
             ToString(part.whole));
    }
    for (const HfPiece& piece : entry.form) LoadTensor(*stored_.at(piece.name), part, piece.first);
  }
}

}  // namespace starmoe
