#include "layers/hf/hf_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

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

HfWeights::HfWeights(std::shared_ptr<const HfTensors> files, const ModelConfig& model,
                     const HfFamily& family)
    : files_(std::move(files)), origin_(files_->origin()), stored_(files_->by_name()) {
  // A tied matrix may be stored under either name, or both.
  if (model.tie_embeddings && stored_.contains(kHfHead)) {
    stored_.emplace(kHfEmbedding, stored_.at(kHfHead));
    stored_.erase(kHfHead);
  }
  for (const ParameterInfo& tensor : TrainedTensors(model)) {
    const std::vector<HfForm> forms = HfForms(tensor, model, family);
    // A BERT that was saved for masked words has no pooler.
    if (tensor.role == Role::kPooler && !stored_.contains(forms.at(0).front().name)) continue;
    tensors_[tensor.name] = {tensor.shape, FindForm(forms)};
  }
  RejectUnused(model, family);
}

HfForm HfWeights::FindForm(const std::vector<HfForm>& forms) const {
  const auto is_there = [&](const HfForm& form) { return stored_.contains(form.front().name); };
  const auto found = std::ranges::find_if(forms, is_there);
  const HfForm& form = found != forms.end() ? *found : forms.at(0);
  for (const HfPiece& piece : form) {
    if (!stored_.contains(piece.name)) {
      Reject("{} has no tensor {}{}", origin_, piece.name,
             piece.name == kHfHead ? ", and its config.json does not set tie_word_embeddings" : "");
    }
    if (const StoredTensor& stored = *stored_.at(piece.name); !HoldsFloats(stored)) {
      Reject("{} is {} in {}; only F32, F16 and BF16 can be read", piece.name, stored.dtype,
             origin_);
    }
    const Shape& shape = stored_.at(piece.name)->shape;
    if (SameLayout(shape, piece.shape)) continue;
    Reject("{} is {} in {}, but its config.json makes it {}", piece.name, ToString(shape), origin_,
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
    Reject("{} has the tensor {}, for which its config.json gives no use", origin_, name);
  }
}

bool HfWeights::IsBf16() const {
  const Entry& any = tensors_.at("layers.0.attention.out");
  return stored_.at(any.form.front().name)->dtype == "BF16";
}

uint64_t HfWeights::Fingerprint() const {
  constexpr size_t kBlockBytes = 4 << 20;
  uint64_t hash = 0;
  for (const auto& [name, entry] : tensors_) {
    for (const HfPiece& piece : entry.form) {
      const StoredTensor& tensor = *stored_.at(piece.name);
      hash = Hash(piece.name + tensor.dtype + ToString(tensor.strides), hash);
      for (auto rest = tensor.bytes; !rest.empty();) {
        const auto block = rest.first(std::min(kBlockBytes, rest.size()));
        hash = Hash(block, hash);
        ForgetMappedPages(block);
        rest = rest.subspan(block.size());
      }
    }
  }
  return hash;
}

void HfWeights::Load(const NamedParts& parts) const {
  for (const auto& [name, part] : parts) {
    if (!Has(name)) Reject("{} has no tensor for {}", origin_, name);
    const Entry& entry = tensors_.at(name);
    if (entry.shape != part.whole) {
      Reject("{} is {} in {}, but {} in this model", name, ToString(entry.shape), origin_,
             ToString(part.whole));
    }
    for (const HfPiece& piece : entry.form) LoadTensor(*stored_.at(piece.name), part, piece.first);
  }
}

}  // namespace starmoe
