#include "recipes/model/layer_pager.h"

#include <algorithm>

namespace starmoe {
namespace {

bool TakesTurns(const ParameterInfo& tensor) {
  return tensor.layer && (tensor.role == Role::kMixer || tensor.role == Role::kFeedForward ||
                          tensor.role == Role::kExpert);
}

// Lays out every layer from the start of one block for each type, and returns the blocks' sizes.
// `place` gets each of their tensors, and the element at which it starts.
std::map<DType, int64_t> LayOutTurns(
    const Parameters& parameters,
    const std::function<void(const Parameters::Member&, int64_t)>& place) {
  constexpr int64_t kAlignment = 128;
  std::map<DType, int64_t> sizes;
  std::map<std::pair<std::optional<int64_t>, DType>, int64_t> filled;
  for (const Parameters::Member& member : parameters.declared()) {
    if (!TakesTurns(member.info)) continue;
    const DType dtype = member.value.dtype();
    int64_t& next = filled[{member.info.layer, dtype}];
    if (place) place(member, next);
    next += RoundUp(member.value.size(), kAlignment);
    sizes[dtype] = std::max(sizes[dtype], next);
  }
  return sizes;
}

Part PartOf(const Parameters::Member& member) {
  const Tensor own = member.value.Detached();
  return {own.shape() == member.info.shape ? own : own.Slice(0, {own.size()}), member.info.shape,
          member.first};
}

}  // namespace

LayerPager::LayerPager(const Parameters& parameters, Load load) : load_(std::move(load)) {
  std::map<DType, Tensor> blocks;
  for (const auto& [dtype, size] : LayOutTurns(parameters, nullptr))
    blocks[dtype] = Tensor::Empty(parameters.device(), {size}, dtype);
  LayOutTurns(parameters, [&](const Parameters::Member& member, int64_t first) {
    member.value.Bind(blocks.at(member.value.dtype()).Slice(first, member.value.shape()));
    layers_[member.info.layer.value_or(0)][member.info.name] = PartOf(member);
  });
  for (const Parameters::Member& member : parameters.declared()) {
    if (TakesTurns(member.info)) continue;
    member.value.Bind(member.value.EmptyLike());
    staying_[member.info.name] = PartOf(member);
  }
  load_(staying_);
}

int64_t LayerPager::BytesFor(const Parameters& parameters) {
  int64_t bytes = 0;
  for (const auto& [dtype, size] : LayOutTurns(parameters, nullptr)) bytes += size * SizeOf(dtype);
  for (const Parameters::Member& member : parameters.declared()) {
    if (!TakesTurns(member.info)) bytes += member.value.size() * SizeOf(member.value.dtype());
  }
  return bytes;
}

void LayerPager::Fetch(int64_t layer) {
  if (present_ == layer) return;
  present_.reset();  // Loading may fail halfway.
  load_(layers_[layer]);
  present_ = layer;
}

NamedParts LayerPager::Stored() {
  NamedParts all = staying_;
  for (const auto& [layer, parts] : layers_) {
    for (const auto& [name, part] : parts)
      (all[name] = part).fetch = std::bind_front(&LayerPager::Fetch, this, layer);
  }
  return all;
}

}  // namespace starmoe
