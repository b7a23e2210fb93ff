#include "layers/blocks/neuron_split.h"
#include "recipes/model/starting_point.h"

namespace starmoe {
namespace {

// Loads a dense layer's tensor into every expert of which this rank holds a part.
void CopyToExperts(const StoredModel& stored, const std::string& dense_name, const Part& experts) {
  const Shape dense(experts.whole.begin() + 1, experts.whole.end());
  const int64_t each = ElementCount(dense), size = experts.values.size();
  for (int64_t done = 0, count = 0; done < size; done += count) {
    const int64_t within = (experts.first + done) % each;
    count = std::min(each - within, size - done);
    stored.Load({{dense_name, Part(experts.values.Slice(done, {count}), dense, within)}});
  }
}

// Follows EMoE (arXiv 2310.10908). The selected experts' weights are expected to sum to 1, so what
// each adds is multiplied by k, and each has the whole output bias.
std::vector<float> SplitAmongExperts(const StoredModel& stored, const std::string& dense,
                                     const std::string& experts, const MoeConfig& moe,
                                     const NamedParts& parts) {
  const int64_t width = moe.model_width, each = moe.expert_width, inner = moe.experts * each;
  const auto read = [&](const char* name, const Shape& shape) {
    const Tensor whole = Tensor::Empty(parts.at(experts + name).values.device(), shape);
    stored.Load({{dense + name, whole}});
    return whole.ToFloats();
  };
  const auto write = [&](const char* name, std::span<const float> whole) {
    const Part& part = parts.at(experts + name);
    if (part.values.size() > 0) part.values.Upload(whole.subspan(part.first, part.values.size()));
  };
  const std::vector<float> up = read("up", {inner, width}), bias = read("up_bias", {inner}),
                           down = read("down", {width, inner});
  const std::vector<int64_t> neurons = GroupNeurons(up, width, moe.experts, Random(0, dense));

  std::vector<float> ups(up.size()), biases(inner), downs(down.size()), gate(moe.experts * width);
  for (int64_t i = 0; i < inner; ++i) {
    const int64_t neuron = neurons[i], expert = i / each;
    biases[i] = bias[neuron];
    for (int64_t d = 0; d < width; ++d) {
      ups[i * width + d] = up[neuron * width + d];
      downs[(expert * width + d) * each + i % each] =
          static_cast<float>(moe.top_k) * down[d * inner + neuron];
      gate[expert * width + d] += up[neuron * width + d] / static_cast<float>(each);
    }
  }
  write("up", ups);
  write("up_bias", biases);
  write("down", downs);
  CopyToExperts(stored, dense + "down_bias", parts.at(experts + "down_bias"));
  return gate;
}

}  // namespace

std::vector<float> Upcycle(const StoredModel& stored, int64_t layer, const MoeConfig& moe,
                           const NamedParts& parts) {
  const std::string dense = fmt::format("layers.{}.ffn.", layer),
                    experts = fmt::format("layers.{}.moe.experts.", layer);
  if (moe.from_dense == MoeConfig::FromDense::kSplit) {
    return SplitAmongExperts(stored, dense, experts, moe, parts);
  }
  for (const auto& [name, part] : parts) {
    if (name.starts_with(experts)) CopyToExperts(stored, dense + name.substr(experts.size()), part);
  }
  return {};
}

}  // namespace starmoe
