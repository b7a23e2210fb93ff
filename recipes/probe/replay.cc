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
      const auto scores = file_.tensors().find(CapturedName(*layer, "scores"));
      if (scores == file_.tensors().end() || scores->second.shape.size() != 2 ||
          scores->second.shape[1] == moe_.experts) {
        continue;
      }
      Reject("{} is of a model with {} experts, but this one has {}", path.string(),
             scores->second.shape[1], moe_.experts);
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
        tensor.shape[0] == tokens.shape[0] && tensor.shape.back() > 0) {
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

  // Follows whichever source agrees with the text for longest. A token beyond that gets -1, and so
  // does a start token that the source lacks.
  std::vector<int64_t> RowsOfContinuation(std::span<const int32_t> ids,
                                          const SequenceCache& cache) {
    const bool is_prompt = text_.empty();
    if (cache.layers.empty()) text_.clear();
    const int64_t start = std::ssize(text_);
    text_.insert(text_.end(), ids.begin(), ids.end());
    const StoredTensor& tokens = file_.Get("tokens");
    int64_t best_row = 0, best_skip = 0, longest = 0;
    bool fits = false;
    for (const auto& [first_row, length] : sources_) {
      const int64_t skip = IntegerAt(tokens, first_row) == text_[0] ? 0 : 1;
      const int64_t most = std::min(length, std::ssize(text_) - skip);
      int64_t common = 0;
      while (common < most && IntegerAt(tokens, first_row + common) == text_[skip + common])
        ++common;
      fits |= common > 0 && common == most;
      if (common > longest)
        std::tie(best_row, best_skip, longest) = std::tuple(first_row, skip, common);
    }
    if (is_prompt && !fits)
      Reject("no text in {} starts as the prompt does", file_.path().string());
    std::vector<int64_t> rows;
    for (int64_t i = start - best_skip; i < std::ssize(text_) - best_skip; ++i)
      rows.push_back(i >= 0 && i < longest ? best_row + i : -1);
    return rows;
  }

  RouteDriver::Recorded Read(int64_t layer, std::span<const int64_t> rows, Device& device) const {
    const StoredTensor& stored = *experts_.at(layer);
    const int64_t each = stored.shape[1];
    GivenRoutes given{each, std::vector<int64_t>(rows.size() * each, -1),
                      std::vector(rows.size(), false)};
    for (size_t t = 0; t < rows.size(); ++t) {
      given.is_given[t] = rows[t] >= 0;
      for (int64_t j = 0; rows[t] >= 0 && j < each; ++j)
        given.experts[t * each + j] = IntegerAt(stored, rows[t] * each + j);
    }
    return given.For(moe_, layer, device, file_.path().string());
  }

  SafetensorsFile file_;
  MoeConfig moe_;
  std::map<int64_t, const StoredTensor*> experts_;  // By layer.
  std::vector<Source> sources_;
  std::unordered_map<uint64_t, int64_t> first_rows_;  // By the hash of a source's tokens.
  std::vector<int32_t> text_;                         // What generation has in its cache.
};

}  // namespace

RouteDriver::Recorded GivenRoutes::For(const MoeConfig& moe, int64_t layer, Device& device,
                                       const std::string& origin) const {
  const int64_t real = moe.OfLayer(layer).experts, all = real + moe.router->Free().count();
  const int64_t tokens = std::ssize(is_given);
  std::vector<float> mask(tokens * all), is_recorded(mask.size());
  for (int64_t t = 0; t < tokens; ++t) {
    if (!is_given[t]) continue;
    std::fill_n(&is_recorded[t * all], real, 1);
    for (const int64_t e : std::span(experts).subspan(t * longest, longest)) {
      if (e == -1 || (e >= 0 && e < real && std::exchange(mask[t * all + e], 1) == 0)) continue;
      Reject(
          "{}: a route in layer {} has {}, but must have different experts from 0 to {}, or -1 "
          "for none",
          origin, layer, e, real - 1);
    }
  }
  return {{Tensor::FromFloats(device, {tokens, all}, mask), tokens * longest},
          Tensor::FromFloats(device, {tokens, all}, is_recorded)};
}

Model::Replay ReplayOf(const Path& capture, const ModelConfig& model, Device& device) {
  return [routes = std::make_shared<RecordedRoutes>(capture, model), &device](
             const ModelInput& input, const Pass& pass) { routes->HandOver(input, pass, device); };
}

}  // namespace starmoe
