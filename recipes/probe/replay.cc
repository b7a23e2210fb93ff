#include "recipes/probe/replay.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <unordered_map>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "recipes/probe/capture_file.h"

namespace starmoe {
namespace {

uint64_t HashOf(std::span<const int32_t> ids) { return Hash(std::as_bytes(ids)); }

class RecordedRoutes {
 public:
  RecordedRoutes(const Path& path, const ModelConfig& model) : file_(path), moe_(model.moe) {
    if (model.ReadsImages()) Reject("--replay finds routes by their tokens, which images lack");
    const StoredTensor &tokens = Integers("tokens", 1), &sources = Integers("sources", 1);
    for (const auto& [name, tensor] : file_.tensors()) {
      if (!absl::EndsWith(name, ".experts")) continue;
      const auto layer = std::ranges::find(
          moe_.layers, name, [](int64_t one) { return CapturedName(one, "experts"); });
      if (layer == moe_.layers.end())
        Reject("{} has {}, but the model has no experts there", path.string(), name);
      experts_[*layer] = &Integers(name, 2);
    }
    if (experts_.empty()) Reject("{} has no routes, such as layers.0.experts", path.string());
    std::vector<int32_t> ids;
    for (int64_t t = 0; t < tokens.shape[0]; ++t) {
      ids.push_back(static_cast<int32_t>(IntegerAt(tokens, t)));
      if (t + 1 < tokens.shape[0] && IntegerAt(sources, t + 1) == IntegerAt(sources, t)) continue;
      sources_.push_back({t + 1 - std::ssize(ids), std::ssize(ids)});
      first_rows_.try_emplace(HashOf(ids), sources_.back().first_row);
      ids.clear();
    }
  }

  void HandOver(const ModelInput& input, const Pass& pass, Device& device) {
    const std::vector<int64_t> rows =
        pass.cache != nullptr ? RowsOfContinuation(input.ids, *pass.cache) : RowsOf(input);
    std::map<int64_t, RouteDriver::Recorded> routes;
    for (const auto& [layer, experts] : experts_) routes[layer] = Read(layer, rows, device);
    pass.driver.Follow(std::move(routes));
  }

 private:
  struct Source {
    int64_t first_row, length;
  };

  const StoredTensor& Integers(const std::string& name, size_t dimensions) const {
    const StoredTensor &tensor = file_.Get(name), &tokens = file_.Get("tokens");
    if (HasIntegers(tensor) && tensor.shape.size() == dimensions &&
        tensor.shape[0] == tokens.shape[0]) {
      return tensor;
    }
    Reject("{}: {} must be I32 or I64, with {} for each token, but is {} {}", file_.path().string(),
           name, dimensions == 1 ? "one" : "a row", tensor.dtype, ToString(tensor.shape));
  }

  std::vector<int64_t> RowsOf(const ModelInput& input) const {
    std::vector<int64_t> rows;
    for (const int64_t length : input.lengths) {
      const auto found =
          first_rows_.find(HashOf(std::span(input.ids).subspan(rows.size(), length)));
      if (found == first_rows_.end()) {
        Reject(
            "{} has no routes for one of these samples, of {} tokens. Record them with the same "
            "--data, --seq-len and --limit, and for eval with `routes --packed`",
            file_.path().string(), length);
      }
      for (int64_t i = 0; i < length; ++i) rows.push_back(found->second + i);
    }
    return rows;
  }

  // Follows whichever source agrees with the text for longest. A token beyond that gets -1.
  std::vector<int64_t> RowsOfContinuation(std::span<const int32_t> ids,
                                          const SequenceCache& cache) {
    const bool is_prompt = text_.empty();
    if (cache.layers.empty()) text_.clear();
    const int64_t start = std::ssize(text_);
    text_.insert(text_.end(), ids.begin(), ids.end());
    const StoredTensor& tokens = file_.Get("tokens");
    Source best = {0, 0};
    bool fits = false;
    for (const auto& [first_row, length] : sources_) {
      const int64_t most = std::min(length, std::ssize(text_));
      int64_t common = 0;
      while (common < most && IntegerAt(tokens, first_row + common) == text_[common]) ++common;
      fits |= common == most;
      if (common > best.length) best = {first_row, common};
    }
    if (is_prompt && !fits)
      Reject("no text in {} starts as the prompt does", file_.path().string());
    std::vector<int64_t> rows;
    for (int64_t i = start; i < std::ssize(text_); ++i)
      rows.push_back(i < best.length ? best.first_row + i : -1);
    return rows;
  }

  // A capture has no free experts, so the router still chooses those.
  RouteDriver::Recorded Read(int64_t layer, std::span<const int64_t> rows, Device& device) const {
    const StoredTensor& experts = *experts_.at(layer);
    const int64_t real = moe_.OfLayer(layer).experts, all = real + moe_.router->Free().count();
    std::vector<float> mask(rows.size() * all), is_recorded(mask.size());
    for (int64_t t = 0; t < std::ssize(rows); ++t) {
      if (rows[t] < 0) continue;
      std::fill_n(&is_recorded[t * all], real, 1);
      for (int64_t j = 0; j < experts.shape[1]; ++j) {
        const int64_t e = IntegerAt(experts, rows[t] * experts.shape[1] + j);
        if (e < -1 || e >= real) {
          Reject("{}: row {} of {} has {}, but that layer's experts are 0 to {}",
                 file_.path().string(), rows[t], CapturedName(layer, "experts"), e, real - 1);
        }
        if (e >= 0) mask[t * all + e] = 1;
      }
    }
    const Shape shape = {std::ssize(rows), all};
    return {{Tensor::FromFloats(device, shape, mask), shape[0] * experts.shape[1]},
            Tensor::FromFloats(device, shape, is_recorded)};
  }

  SafetensorsFile file_;
  MoeConfig moe_;
  std::map<int64_t, const StoredTensor*> experts_;  // By layer.
  std::vector<Source> sources_;
  std::unordered_map<uint64_t, int64_t> first_rows_;  // By the hash of a source's tokens.
  std::vector<int32_t> text_;                         // What generation has in its cache.
};

}  // namespace

Model::Replay ReplayOf(const Path& capture, const ModelConfig& model, Device& device) {
  return [routes = std::make_shared<RecordedRoutes>(capture, model), &device](
             const ModelInput& input, const Pass& pass) { routes->HandOver(input, pass, device); };
}

}  // namespace starmoe
