#include "recipes/routes/survey.h"

#include <absl/strings/str_join.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/error.h"
#include "engine/base/random.h"
#include "recipes/probe/subject.h"
#include "recipes/routes/capture_writer.h"
#include "recipes/routes/token_pieces.h"
#include "recipes/routes/trace.h"

namespace starmoe {
namespace {

using geometry::Route;
using Json = nlohmann::ordered_json;

constexpr size_t kContexts = 5, kRunnersUp = 2;

// A token's place. Those with the lowest `lot` are a uniform sample of an expert's tokens.
struct Occurrence {
  uint64_t lot;
  int64_t data, sample, position;

  auto operator<=>(const Occurrence&) const = default;
};

struct LayerUsage {
  std::vector<std::vector<int64_t>> counts;      // [data][expert]
  std::vector<std::vector<Occurrence>> sampled;  // [expert][kContexts], ascending.

  void Add(int32_t expert, const Occurrence& token) {
    ++counts[token.data][expert];
    std::vector<Occurrence>& own = sampled[expert];
    if (own.size() == kContexts && own.back() < token) return;
    own.insert(std::ranges::upper_bound(own, token), token);
    own.resize(std::min(own.size(), kContexts));
  }
};

Json TokenRoute(const Route& route, std::span<const float> scores, std::span<const float> offered) {
  std::vector<float> others(scores.size(), 1);
  if (!offered.empty()) std::ranges::copy(offered.first(others.size()), others.begin());
  for (const int32_t expert : route.experts) others[expert] = 0;
  geometry::Experts runners_up = Route::Of(scores, others, others).experts;
  runners_up.resize(std::min(runners_up.size(), kRunnersUp));
  std::vector<float> ranked;
  for (const geometry::Experts& experts : {route.experts, runners_up}) {
    for (const int32_t expert : experts) ranked.push_back(scores[expert]);
  }
  return {{"experts", route.experts},
          {"weights", route.gates},
          {"runners_up", runners_up},
          {"scores", ranked}};
}

class Survey {
 public:
  Survey(const Model& model, std::span<const RoutedData> data, const RoutesConfig& config,
         const Tokenizer* tokenizer)
      : model_(model), data_(data), config_(config), tokenizer_(tokenizer) {
    for (const RoutedData& one : data) sources_.push_back(SourcesInOrder(model, one.samples));
  }

  int64_t Tokens() const {
    int64_t tokens = 0;
    for (size_t d = 0; d < data_.size(); ++d) tokens += TokensOf(d);
    return tokens;
  }

  // Starts afresh. Gives up, and returns false, at a route of more than `longest_route` experts.
  bool Run(CaptureWriter* capture, int64_t longest_route) {
    shown_ = Json::array();
    for (const int64_t layer : config_.layers) {
      const int64_t experts = model_.router(layer).setup().real_experts();
      usage_[layer] = {std::vector(data_.size(), std::vector<int64_t>(experts)),
                       std::vector<std::vector<Occurrence>>(experts)};
    }
    Pass pass{.capture = capture, .longest_route = longest_route};
    for (; pass.data < std::ssize(data_); ++pass.data) {
      const Sources& sources = sources_[pass.data];
      pass.first_shown = std::ssize(shown_);
      for (int64_t i = 0; i < std::min(config_.show, sources.count()); ++i) Show(pass.data, i);
      const auto see = [&](Subject::Batch batch, int64_t, const Tensor& x, const Routing& routing) {
        pass.samples = batch;
        See(x, routing, pass);
      };
      try {
        Subject(model_, sources).WatchAll(see, config_.layers.back());
      } catch (const RouteTooLong&) {
        return false;
      }
      pass.first_source += sources.count();
    }
    return true;
  }

  Json Result() const {
    Json result = {{"tokens", Tokens()}};
    for (size_t d = 0; d < data_.size(); ++d) {
      result["data"].push_back(
          {{"name", data_[d].name}, {"samples", sources_[d].count()}, {"tokens", TokensOf(d)}});
    }
    result["samples"] = shown_;
    for (const auto& [layer, usage] : usage_) {
      Json contexts = Json::array();
      for (const std::vector<Occurrence>& own : usage.sampled) {
        contexts.push_back(Json::array());
        for (const Occurrence& token : own) contexts.back().push_back(ContextOf(token));
      }
      result["layers"].push_back(
          {{"layer", layer}, {"counts", usage.counts}, {"contexts", contexts}});
    }
    return result;
  }

 private:
  struct RouteTooLong : std::exception {};

  struct Pass {
    CaptureWriter* capture;
    int64_t longest_route;
    int64_t data = 0;
    int64_t first_source = 0, first_shown = 0;  // Where this data's samples start among all.
    std::span<const int64_t> samples = {};
  };

  int64_t TokensOf(size_t data) const {
    return std::reduce(sources_[data].lengths.begin(), sources_[data].lengths.end());
  }

  void Show(int64_t data, int64_t sample) {
    const std::vector<int32_t> ids = data_[data].samples.tokens(sample).inputs;
    Json shown = {{"data", data_[data].name}, {"sample", sample}, {"tokens", ids}};
    if (model_.config().ReadsImages()) {
      shown["patches_in_row"] = std::llround(std::sqrt(ids.size() - 1));
    } else {
      shown["pieces"] = TokenPieces(ids, tokenizer_);
    }
    shown["layers"] = Json::array();
    shown_.push_back(std::move(shown));
  }

  void See(const Tensor& x, const Routing& routing, Pass& pass) {
    const int64_t layer = routing.tokens.layer;
    if (!usage_.contains(layer)) return;
    const HostRouting host(routing);
    const Tensor& offered = model_.router(layer).offered();
    const std::vector<float> on_offer = offered ? offered.ToFloats() : std::vector<float>();
    std::vector<Route> routes;
    std::vector<int32_t> sources;
    for (const int64_t sample : pass.samples) {
      const Random lots(layer, "contexts", pass.first_source + sample);
      Json listed = Json::array();
      for (int64_t position = 0; position < sources_[pass.data].lengths[sample]; ++position) {
        const int64_t t = std::ssize(routes);
        const Route& route = routes.emplace_back(host.RouteOf(t));
        sources.push_back(static_cast<int32_t>(pass.first_source + sample));
        if (std::ssize(route.experts) > pass.longest_route) throw RouteTooLong();
        for (const int32_t e : route.experts) {
          usage_[layer].Add(e, {lots.Bits(position << 16 | e), pass.data, sample, position});
        }
        if (sample < config_.show) listed.push_back(TokenRoute(route, host.Scores(t), on_offer));
      }
      if (sample >= config_.show) continue;
      shown_[pass.first_shown + sample]["layers"].push_back({{"layer", layer}, {"routes", listed}});
    }
    if (pass.capture == nullptr) return;
    if (layer == config_.layers[0])
      pass.capture->AddTokens(routing.tokens.sequences.ids().ToInts(), sources);
    pass.capture->AddLayer(layer, x.ToFloats(), host, routes);
  }

  Json ContextOf(const Occurrence& token) const {
    constexpr int64_t kBefore = 8, kAfter = 3;
    Json context = {
        {"data", data_[token.data].name}, {"sample", token.sample}, {"position", token.position}};
    if (model_.config().ReadsImages()) return context;
    const std::vector<int32_t> ids = data_[token.data].samples.tokens(token.sample).inputs;
    const int64_t before = std::min(kBefore, token.position);
    const int64_t after = std::min(kAfter, std::ssize(ids) - token.position - 1);
    const std::vector<std::string> pieces = TokenPieces(
        std::span(ids).subspan(token.position - before, before + 1 + after), tokenizer_);
    context["before"] = absl::StrJoin(std::span(pieces).first(before), "");
    context["token"] = pieces[before];
    context["after"] = absl::StrJoin(std::span(pieces).last(after), "");
    return context;
  }

  const Model& model_;
  std::span<const RoutedData> data_;
  const RoutesConfig& config_;
  const Tokenizer* tokenizer_;
  std::vector<Sources> sources_;
  std::map<int64_t, LayerUsage> usage_;
  Json shown_;
};

}  // namespace

void RoutesConfig::Describe(Fields& f) {
  f.Add("layers", layers, "The layers to show and to capture, from 0. Default: all.");
  f.Add("show", show, "How many samples of each input to show token by token.").Between(0, 1000);
}

RoutesConfig RoutesConfig::Settled(const MoeConfig& moe) const {
  RoutesConfig settled = *this;
  if (layers.empty()) settled.layers = moe.layers;
  std::ranges::sort(settled.layers);
  if (std::ranges::includes(moe.layers, settled.layers)) return settled;
  Reject("--layers ({}) must be different ones among those with experts: {}",
         fmt::join(layers, ", "), fmt::join(moe.layers, ", "));
}

RoutedData TextToRoute(const std::string& text, const StoredModel& stored,
                       const Tokenizer& tokenizer) {
  const std::vector<int32_t> ids = TokensOfText(text, stored, tokenizer);
  const auto run = [input = InputOfTokens({ids}, stored, "the text")](const Model& model, auto,
                                                                      const Pass& pass, auto) {
    model.Forward(input, pass);
    return std::vector<Sources::Loss>();
  };
  return {"text",
          {.count = 1,
           .have_targets = false,
           .tokens = [ids](int64_t) { return TokenBatch{.inputs = ids}; },
           .run = run}};
}

// A capture's routes have k columns, unless the router turns out to choose more for some token.
Json SurveyRoutes(const Model& model, std::span<const RoutedData> data, const RoutesConfig& settled,
                  const Tokenizer* tokenizer, const Path& capture) {
  Survey survey(model, data, settled, tokenizer);
  const ModelConfig& config = model.config();
  if (capture.empty()) {
    survey.Run(nullptr, config.moe.experts);
    return survey.Result();
  }
  for (const int64_t longest_route : {config.moe.top_k, config.moe.experts}) {
    CaptureWriter writer(capture, {settled.layers, survey.Tokens(), config.width,
                                   config.moe.experts, longest_route});
    if (!survey.Run(&writer, longest_route)) continue;
    writer.Finish();
    break;
  }
  return survey.Result();
}

}  // namespace starmoe
