#include "layers/hf/hf_pieces.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <cmath>
#include <map>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/io/tensor_transfer.h"
#include "layers/models/model.h"

namespace starmoe {
namespace {

bool Alternates(HfLayout layout) {
  return layout == HfLayout::kAlternating || layout == HfLayout::kAlternatingTransposed;
}
bool Transposes(HfLayout layout) {
  return layout == HfLayout::kTransposed || layout == HfLayout::kAlternatingTransposed;
}

void Convert(const HfPiece& piece, bool to_ours, std::vector<float>& block,
             std::vector<float>& converted) {
  if (piece.layout == HfLayout::kLessOne) {
    for (float& value : block) value += to_ours ? 1 : -1;
  }
  const bool alternates = Alternates(piece.layout), transposes = Transposes(piece.layout);
  if (!alternates && !transposes) return;
  constexpr int64_t kStrip = 32;  // Columns at a time, so that neither side leaves the cache.
  const int64_t rows = piece.shape[1], cols = std::ssize(block) / rows;
  converted.resize(block.size());
  RunJobs(CeilDiv(cols, kStrip), [&](int64_t strip) {
    const int64_t first = strip * kStrip, count = std::min(kStrip, cols - first);
    const int64_t step = transposes ? rows : 1, from_step = to_ours ? step : 1,
                  to_step = to_ours ? 1 : step;
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t their_row = !alternates ? r : r < rows / 2 ? 2 * r : 2 * r - rows + 1;
      const int64_t ours = r * cols + first,
                    theirs = their_row * (transposes ? 1 : cols) + first * step;
      const float* from = &block[to_ours ? theirs : ours];
      float* to = &converted[to_ours ? ours : theirs];
      for (int64_t c = 0; c < count; ++c) to[c * to_step] = from[c * from_step];
    }
  });
  block.swap(converted);
}

// `matrix_rows` is used only where the tensor fuses several of theirs.
HfForm Cut(const HfTensorName& row, const std::string& layer, Shape shape,
           const std::vector<int64_t>& matrix_rows) {
  const bool by_expert = absl::StrContains(row.theirs.front(), "{E}");
  const int64_t experts = by_expert ? shape[0] : 1;
  if (by_expert) shape.erase(shape.begin());
  HfForm form;
  for (int64_t expert = 0, first = 0; expert < experts; ++expert) {
    for (size_t i = 0; i < row.theirs.size(); ++i) {
      if (row.theirs.size() > 1) shape[0] = matrix_rows.at(i);
      form.push_back(
          {absl::StrReplaceAll(row.theirs[i], {{"{N}", layer}, {"{E}", std::to_string(expert)}}),
           shape, first, row.layout});
      first += ElementCount(shape);
    }
  }
  return form;
}

}  // namespace

Shape HfPiece::TheirShape() const {
  if (Transposes(layout)) return {shape[0], shape[2], shape[1]};
  if (layout == HfLayout::kBatched) return {1, shape[0], shape[1]};
  if (layout == HfLayout::kDepthwise) return {shape[0], 1, shape[1]};
  if (layout != HfLayout::kPatches) return shape;
  const int64_t side = std::llround(std::sqrt(static_cast<double>(shape[1]) / 3));
  return {shape[0], 3, side, side};
}

int64_t HfPiece::BlockSize() const {
  return Alternates(layout) || Transposes(layout) ? ElementCount(shape) / shape[0]
                                                  : kTransferElements;
}

void HfPiece::ToOurs(std::vector<float>& block, std::vector<float>& scratch) const {
  Convert(*this, /*to_ours=*/true, block, scratch);
}
void HfPiece::ToTheirs(std::vector<float>& block) const {
  std::vector<float> scratch;
  Convert(*this, /*to_ours=*/false, block, scratch);
}

std::vector<HfMapping> MapTensors(const ModelConfig& model, const HfFamily& family) {
  std::map<std::string, ParameterInfo, std::less<>> tensors;
  for (const ParameterInfo& tensor : ListParameters(model)) tensors[tensor.name] = tensor;
  std::vector<HfMapping> mappings;
  for (const auto& [name, tensor] : tensors) {
    const std::string layer = tensor.layer ? std::to_string(*tensor.layer) : "";
    const std::string prefix = tensor.layer ? fmt::format("layers.{}.", layer) : "";
    // A bias is divided as its weight is.
    const auto weight = tensors.find(std::string(absl::StripSuffix(name, "_bias")));
    const std::vector<int64_t>& rows =
        (weight != tensors.end() ? weight->second : tensor).matrix_rows;
    HfMapping& mapping = mappings.emplace_back(HfMapping{tensor});
    for (const HfTensorName& row : family.tensor_names) {
      if (prefix + row.ours == name) mapping.forms.push_back(Cut(row, layer, tensor.shape, rows));
    }
    STARMOE_CHECK(!mapping.forms.empty(), "{} has no name for {}", family.model_type, name);
  }
  return mappings;
}

}  // namespace starmoe
