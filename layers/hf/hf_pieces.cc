#include "layers/hf/hf_pieces.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <utility>

#include "layers/models/model.h"

namespace starmoe {
namespace {

HfForm Cut(const std::vector<std::string>& patterns, const std::string& layer, Shape shape,
           const HeadLayout& heads) {
  const bool by_expert = absl::StrContains(patterns.front(), "{E}");
  const int64_t experts = by_expert ? shape[0] : 1, rows = shape[by_expert ? 1 : 0];
  if (by_expert) shape.erase(shape.begin());
  HfForm form;
  for (int64_t expert = 0, first = 0; expert < experts; ++expert) {
    for (size_t i = 0; i < patterns.size(); ++i) {
      const bool is_qkv = patterns.size() == 3;
      shape[0] = !is_qkv  ? rows / std::ssize(patterns)
                 : i == 0 ? heads.query_width()
                          : heads.key_width();
      form.push_back(
          {absl::StrReplaceAll(patterns[i], {{"{N}", layer}, {"{E}", std::to_string(expert)}}),
           shape, first});
      first += ElementCount(shape);
    }
  }
  return form;
}

}  // namespace

std::vector<HfForm> HfForms(const ParameterInfo& tensor, const ModelConfig& model,
                            const HfFamily& family) {
  const std::string layer = tensor.layer ? std::to_string(*tensor.layer) : "";
  const std::string prefix = tensor.layer ? fmt::format("layers.{}.", layer) : "";
  std::vector<HfForm> forms;
  for (const HfTensorName& row : *family.tensor_names) {
    if (prefix + row.ours == tensor.name &&
        (row.model_type.empty() || row.model_type == family.model_type)) {
      forms.push_back(Cut(row.theirs, layer, tensor.shape, model.head_layout()));
    }
  }
  return forms;
}

std::vector<ParameterInfo> TrainedTensors(const ModelConfig& model) {
  std::vector<ParameterInfo> tensors = ListParameters(model);
  std::erase_if(tensors, [](const ParameterInfo& tensor) { return tensor.is_state; });
  std::ranges::sort(tensors, {}, &ParameterInfo::name);
  return tensors;
}

}  // namespace starmoe
