#include "layers/hf/hf_pieces.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <utility>

#include "engine/backend/dry_run.h"
#include "layers/models/model.h"

namespace starmoe {
namespace {

// "layers.3.attention.out" -> "3", "attention.out"
std::pair<std::string, std::string> SplitLayer(const std::string& name) {
  if (!name.starts_with("layers.")) return {"", name};
  const std::vector<std::string> parts = absl::StrSplit(name, absl::MaxSplits('.', 2));
  return {parts[1], parts[2]};
}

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

std::vector<HfForm> HfForms(const std::string& name, const Shape& shape, const ModelConfig& model,
                            const HfFamily& family) {
  const auto [layer, local_name] = SplitLayer(name);
  std::vector<HfForm> forms;
  for (const HfTensorName& row : *family.tensor_names) {
    if (row.ours == local_name && (row.model_type.empty() || row.model_type == family.model_type)) {
      forms.push_back(Cut(row.theirs, layer, shape, model.head_layout()));
    }
  }
  return forms;
}

std::map<std::string, Shape> TensorShapes(const ModelConfig& model) {
  Device device(NewDryRunBackend(/*native_bf16=*/false, /*logit_chunk_elements=*/1));
  Parameters parameters(device, DType::kF32);
  NewModel(model, Scope(parameters));
  std::map<std::string, Shape> shapes;
  for (const Parameters::Bucket& bucket : parameters.buckets()) {
    for (const Parameters::Member& member : bucket.members) shapes[member.name] = member.whole;
  }
  return shapes;
}

}  // namespace starmoe
