#include "layers/hf/hf_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {

HfWeights::HfWeights(std::shared_ptr<const HfTensors> files, const ModelConfig& model,
                     const HfConfig& config)
    : files_(std::move(files)), origin_(files_->origin()), stored_(files_->by_name()) {
  // A tied matrix may be stored under either name, or both.
  if (model.tie_embeddings && stored_.contains(kHfHead)) {
    stored_.emplace(kHfEmbedding, stored_.at(kHfHead));
    stored_.erase(kHfHead);
  }
  for (int64_t largest = 0; const auto& [tensor, forms] : MapTensors(model, *config.family)) {
    // A BERT that was saved for masked words has no pooler.
    if (tensor.role == Role::kPooler && !stored_.contains(forms.at(0).front().name)) continue;
    const Entry& entry = tensors_[tensor.name] = {tensor.shape, FindPieces(forms, config)};
    if (!tensor.layer || ElementCount(tensor.shape) <= largest) continue;
    largest = ElementCount(tensor.shape);
    const StoredTensor* floats = entry.pieces.front().values.floats();
    is_bf16_ = floats == nullptr || floats->dtype == "BF16";
  }
  RejectUnused(model, config);
}

std::vector<HfWeights::StoredPiece> HfWeights::FindPieces(const std::vector<HfForm>& forms,
                                                          const HfConfig& config) const {
  const auto is_there = [&](const HfForm& form) { return stored_.contains(form.front().name); };
  const auto found = std::ranges::find_if(forms, is_there);
  std::vector<StoredPiece> pieces;
  for (const HfPiece& piece : found != forms.end() ? *found : forms.at(0)) {
    if (!stored_.contains(piece.name)) {
      Reject("{} has no tensor {}{}", origin_, piece.name,
             piece.name == kHfHead ? ", and its config.json does not set tie_word_embeddings" : "");
    }
    pieces.push_back({piece, HfValues(piece.name, stored_, config.fp8_block, origin_)});
    const Shape& shape = pieces.back().values.shape();
    if (shape == piece.TheirShape()) continue;
    Reject("{} is {} in {}, but its config.json makes it {}", piece.name, ToString(shape), origin_,
           ToString(piece.TheirShape()));
  }
  return pieces;
}

// A tensor that is left over means that the config has been misunderstood.
void HfWeights::RejectUnused(const ModelConfig& model, const HfConfig& config) const {
  std::map<std::string, const StoredTensor*> unused = stored_;
  for (const auto& [name, entry] : tensors_) {
    for (const StoredPiece& piece : entry.pieces) {
      for (const auto& source : piece.values.sources()) unused.erase(source.first);
    }
  }
  for (const auto& [name, tensor] : unused) {
    if (name.ends_with("rotary_emb.inv_freq") || tensor->bytes.empty()) continue;
    if (name.ends_with("shared_expert_gate.weight") && model.moe.shared_width == 0) continue;
    const auto starts = [&](const std::string& start) { return name.starts_with(start); };
    if (std::ranges::any_of(config.ignored, starts)) continue;
    Reject("{} has the tensor {}, for which its config.json gives no use", origin_, name);
  }
}

uint64_t HfWeights::Fingerprint() const {
  constexpr size_t kBlockBytes = 4 << 20;
  uint64_t hash = 0;
  for (const auto& [name, entry] : tensors_) {
    for (const StoredPiece& piece : entry.pieces) {
      for (const auto& [source, tensor] : piece.values.sources()) {
        hash = Hash(source + tensor->dtype + ToString(tensor->strides), hash);
        for (auto rest = tensor->bytes; !rest.empty();) {
          const auto block = rest.first(std::min(kBlockBytes, rest.size()));
          hash = Hash(block, hash);
          ForgetMappedPages(*tensor, block);
          rest = rest.subspan(block.size());
        }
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
    for (const StoredPiece& piece : entry.pieces) piece.LoadInto(part);
  }
}

void HfWeights::StoredPiece::LoadInto(const Part& part) const {
  if (values.floats() != nullptr && layout == HfLayout::kSame)
    return LoadTensor(*values.floats(), part, first);
  // These count from the piece's own start.
  const int64_t size = ElementCount(shape), step = BlockSize(), offset = part.first - first;
  const int64_t begin = std::max<int64_t>(0, offset),
                end = std::min(size, offset + part.values.size());
  std::vector<float> block, scratch;
  for (int64_t at = begin; at < end;) {
    const int64_t start = at / step * step, stop = std::min(end, start + step);
    block.resize(std::min(step, size - start));
    values.Read(start, block);
    ToOurs(block, scratch);
    for (int64_t count = 0; at < stop; at += count) {
      count = std::min(kTransferElements, stop - at);
      part.values.Slice(at - offset, {count}).Upload(std::span(block).subspan(at - start, count));
    }
  }
}

}  // namespace starmoe
