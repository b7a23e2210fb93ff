#include "recipes/probe/capture_file.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "engine/base/error.h"
#include "routing/geometry/sampling.h"

namespace starmoe {
namespace {

template <typename T>
int64_t Element(const StoredTensor& tensor, int64_t index) {
  T value = 0;
  std::memcpy(&value, &tensor.bytes[index * sizeof(T)], sizeof(T));
  return value;
}

// A route to the top k experts, with their softmax for gates.
geometry::Route PlainRoute(std::span<const float> scores, int64_t top_k) {
  const std::vector<float> all(scores.size(), 1);
  geometry::Route route = geometry::Route::Of(scores, all, all);
  route.experts.resize(top_k);
  route.gates.clear();
  for (const int32_t e : route.experts) {
    route.gates.push_back(std::exp(static_cast<double>(scores[e]) - scores[route.experts[0]]));
  }
  return route;
}

}  // namespace

std::string CapturedName(int64_t layer, std::string_view what) {
  return fmt::format("layers.{}.{}", layer, what);
}

bool HasIntegers(const StoredTensor& tensor) {
  return tensor.dtype == "I32" || tensor.dtype == "I64";
}

int64_t IntegerAt(const StoredTensor& tensor, int64_t index) {
  return tensor.dtype == "I32" ? Element<int32_t>(tensor, index) : Element<int64_t>(tensor, index);
}

bool CaptureFile::IsOne(const Path& path) {
  return absl::EndsWithIgnoreCase(path.string(), ".safetensors");
}

CaptureFile::CaptureFile(const Path& path, int64_t top_k) : file_(path) {
  for (const auto& [name, tensor] : file_.tensors()) {
    absl::string_view middle = name;
    int64_t layer = 0;
    if (absl::ConsumePrefix(&middle, "layers.") && absl::ConsumeSuffix(&middle, ".inputs") &&
        absl::SimpleAtoi(middle, &layer) && layer >= 0) {
      shape_.layers.push_back(layer);
    }
  }
  if (shape_.layers.empty()) {
    Reject(
        "{} is no capture of router inputs, as it has no layers.N.inputs; to probe a model, name "
        "its folder",
        path.string());
  }
  std::ranges::sort(shape_.layers);
  ReadSources();

  const int64_t first = shape_.layers[0];
  shape_.width = Get(first, "inputs", 0, false).shape[1];
  shape_.experts = Get(first, "scores", 0, false).shape[1];
  shape_.seq_len = tokens() / sources();
  longest_route_ = HasRoutes(first) ? Get(first, "experts", 0, true).shape[1] : top_k;
  if (HasRoutes(first) && top_k != 0)
    Reject("{} has its routes, so it takes no --top-k", path.string());
  if (longest_route_ == 0)
    Reject("{} has no {}, so it needs --top-k", path.string(), CapturedName(first, "experts"));
  if (longest_route_ > shape_.experts) {
    Reject("{} has scores for {} experts, too few for routes of {}", path.string(), shape_.experts,
           longest_route_);
  }
  for (const int64_t layer : shape_.layers) {
    Get(layer, "inputs", shape_.width, false);
    Get(layer, "scores", shape_.experts, false);
    if (top_k != 0 && !HasRoutes(layer)) continue;
    Get(layer, "experts", longest_route_, true);
    Get(layer, "weights", longest_route_, false);
  }
  shape_.top_k = top_k;
  for (const int64_t layer : top_k == 0 ? shape_.layers : std::vector<int64_t>())
    shape_.top_k = std::max(shape_.top_k, MeanRouteLength(layer));
}

// The first tokens stand for all.
int64_t CaptureFile::MeanRouteLength(int64_t layer) const {
  const StoredTensor& experts = file_.Get(CapturedName(layer, "experts"));
  const int64_t count = std::min<int64_t>(tokens(), 1 << 16);
  int64_t pairs = 0;
  for (int64_t i = 0; i < count * longest_route_; ++i) pairs += IntegerAt(experts, i) >= 0 ? 1 : 0;
  return std::max<int64_t>(1, (pairs + count / 2) / count);
}

void CaptureFile::ReadSources() {
  const StoredTensor& stored = file_.Get("sources");
  if (stored.shape.size() != 1 || stored.shape[0] == 0 || !HasIntegers(stored)) {
    Reject("{}: sources must be I32 or I64 with one for each token, but is {} {}",
           file_.path().string(), stored.dtype, ToString(stored.shape));
  }
  std::map<int64_t, int32_t> numbers;
  for (int64_t t = 0; t < stored.shape[0]; ++t) numbers[IntegerAt(stored, t)];
  for (auto& [source, number] : numbers) number = static_cast<int32_t>(source_count_++);
  for (int64_t t = 0; t < stored.shape[0]; ++t) sources_.push_back(numbers[IntegerAt(stored, t)]);
}

bool CaptureFile::HasRoutes(int64_t layer) const {
  return file_.tensors().contains(CapturedName(layer, "experts"));
}

// Rejects what is not [tokens, cols]. 0 stands for any number of columns.
const StoredTensor& CaptureFile::Get(int64_t layer, const std::string& name, int64_t cols,
                                     bool integers) const {
  const StoredTensor& tensor = file_.Get(CapturedName(layer, name));
  const Shape& shape = tensor.shape;
  if (shape.size() == 2 && shape[0] == tokens() && shape[1] > 0 &&
      (cols == 0 || shape[1] == cols) && (integers ? HasIntegers(tensor) : HoldsFloats(tensor))) {
    return tensor;
  }
  Reject("{}: {} must be {} [{}, {}], but is {} {}", file_.path().string(),
         CapturedName(layer, name), integers ? "I32 or I64" : "F32, F16 or BF16", tokens(),
         cols == 0 ? "N" : std::to_string(cols), tensor.dtype, ToString(shape));
}

geometry::Route CaptureFile::StoredRoute(int64_t layer, int64_t token,
                                         std::span<const float> scores) const {
  const StoredTensor& experts = file_.Get(CapturedName(layer, "experts"));
  std::vector<float> given(longest_route_), mask(shape_.experts), gates(shape_.experts);
  ReadFloats(file_.Get(CapturedName(layer, "weights")), token * longest_route_, given);
  for (int64_t j = 0; j < longest_route_; ++j) {
    const int64_t e = IntegerAt(experts, token * longest_route_ + j);
    if (e == -1) continue;
    if (e < 0 || e >= shape_.experts || mask[e] != 0) {
      Reject(
          "{}: row {} of {} has {}, but must have different experts from 0 to {}, or -1 for none",
          file_.path().string(), token, CapturedName(layer, "experts"), e, shape_.experts - 1);
    }
    mask[e] = 1;
    gates[e] = given[j];
  }
  return geometry::Route::Of(scores, mask, gates);
}

geometry::RoutedTokens CaptureFile::Read(int64_t layer, int64_t budget, uint64_t seed) const {
  const StoredTensor &all_inputs = file_.Get(CapturedName(layer, "inputs")),
                     &all_scores = file_.Get(CapturedName(layer, "scores"));
  const geometry::Thinning thinning(tokens(), budget, seed);
  geometry::RoutedTokens routed{shape_.width, shape_.experts};
  routed.Reserve(thinning.Kept());
  const bool has_routes = HasRoutes(layer);
  std::vector<float> input(shape_.width), scores(shape_.experts);
  for (int64_t t = 0; t < tokens(); ++t) {
    if (!thinning.Keeps(t)) continue;
    ReadFloats(all_inputs, t * shape_.width, input);
    ReadFloats(all_scores, t * shape_.experts, scores);
    routed.Add(sources_[t], input, scores,
               has_routes ? StoredRoute(layer, t, scores) : PlainRoute(scores, shape_.top_k));
  }
  if (routed.IsFinite()) return routed;
  Reject("{}: layer {} has inputs, scores or weights that are not finite", file_.path().string(),
         layer);
}

}  // namespace starmoe
