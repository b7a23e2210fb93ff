#include "recipes/shrink/pruning.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/probe/host_routing.h"
#include "recipes/probe/probe.h"
#include "recipes/probe/redundancy.h"

namespace starmoe {
namespace {

using nlohmann::json;

LayerScores ActivityScores(const Subject& subject) {
  std::map<int64_t, geometry::ExpertActivity> layers;
  subject.WatchAll([&](auto, int64_t, const Tensor& x, const Routing& routing) {
    const int64_t layer = routing.tokens.layer;
    const HostRouting host(routing);
    std::vector<geometry::Route> routes(host.tokens());
    for (int64_t t = 0; t < host.tokens(); ++t) routes[t] = host.RouteOf(t);
    layers.try_emplace(layer, routing.scores.cols())
        .first->second.Add(x.ToFloats(), routes,
                           std::bind_front(&Subject::RunExpert, &subject, layer));
  });
  LayerScores scores;
  for (const auto& [layer, activity] : layers) scores[layer] = activity.Scores();
  return scores;
}

// The subspaces have the probes' default rank and tokens.
geometry::ProbeConfig OverlapSettings(const ModelConfig& model) {
  return geometry::ProbeConfig().Settled(ProbedShapeOf(model, /*seq_len=*/0));
}

void AddOverlap(const Subject& subject, uint64_t seed, LayerScores& scores) {
  const ModelConfig& model = subject.model().config();
  const geometry::ProbeConfig usual = OverlapSettings(model);
  subject.KeepTokens(model.moe.layers, usual.tokens, seed, /*most_bytes=*/1 << 30,
                     [&](int64_t layer, const geometry::RoutedTokens& routed) {
                       scores[layer]["overlap"] = geometry::OverlapScores(routed, usual.basis_rank);
                     });
}

void AddDamage(const Subject& subject, LayerScores& scores) {
  for (auto& [layer, own] : scores) {
    if (const std::string why = WhyNoDamage(subject, layer); !why.empty()) {
      Reject("damage cannot be measured, since {}", why);
    }
    WriteStatus(fmt::format("removing each expert of layer {}", layer));
    own["damage"] = RemovalDamage(subject, layer, subject.AllSources());
  }
}

// Overrides change the routes, and so the scores.
json IdentityOf(const StoredModel& stored) {
  return {{"fingerprint", fmt::format("{:016x}", stored.Fingerprint())},
          {"overrides", stored.overrides()}};
}

}  // namespace

void PruningConfig::Describe(Fields& f) {
  f.Choice("score", score,
           {"frequency", "gate_mass", "activation_norm", "reap", "overlap", "damage", "random"},
           "What an expert is worth.");
  f.Add("seed", seed, "The seed of the random score, and of the tokens that overlap keeps.");
}

int64_t PruningConfig::HostBytes(const ModelConfig& model) const {
  return score == "overlap" ? ProbeBytes(model, OverlapSettings(model)) : 0;
}

LayerScores ScoreExperts(const Subject& subject, const PruningConfig& config) {
  LayerScores scores = ActivityScores(subject);
  for (const auto& [layer, own] : scores) {
    RequireFinite(std::ranges::all_of(own.at("reap"), [](double x) { return std::isfinite(x); }),
                  layer);
  }
  if (config.score == "overlap") AddOverlap(subject, config.seed, scores);
  if (config.score == "damage") AddDamage(subject, scores);
  return scores;
}

std::string ScoresAsJson(const LayerScores& scores, const StoredModel& stored) {
  json file = {{"model", IdentityOf(stored)}};
  for (const auto& [layer, own] : scores)
    file["layers"].push_back({{"layer", layer}, {"scores", own}});
  return file.dump(1, ' ', false, json::error_handler_t::replace) + "\n";
}

LayerScores ReadScores(const Path& path, const StoredModel& stored, const std::string& score) {
  const Path file = std::filesystem::is_directory(path) ? path / kScoresFile : path;
  LayerScores scores;
  try {
    const json saved = json::parse(ReadFileUpTo(64, file, "a file of scores"));
    if (saved.at("model") != IdentityOf(stored)) {
      Reject("{} has the scores of other weights or overrides than {}", file.string(),
             stored.Description());
    }
    for (const json& layer : saved.at("layers"))
      layer.at("scores").get_to(scores[layer.at("layer").get<int64_t>()]);
  } catch (const json::exception& error) {
    Reject("{} is not a file of scores: {}", file.string(), error.what());
  }
  const MoeConfig& moe = stored.config().moe;
  std::erase_if(scores, [&](const auto& entry) { return !moe.Has(entry.first); });
  for (const int64_t layer : moe.layers) {
    if (score == "random" || std::ssize(scores[layer][score]) == moe.OfLayer(layer).experts)
      continue;
    Reject("{} has no {} for each expert of layer {}; measure it with --data", file.string(), score,
           layer);
  }
  return scores;
}

std::vector<ExpertBlend> BestExperts(const std::vector<double>& scores, int64_t keep,
                                     int64_t groups) {
  const int64_t group_size = std::ssize(scores) / groups;
  std::vector<ExpertBlend> kept;
  for (int64_t group = 0; group < groups; ++group) {
    std::vector<int64_t> order(group_size);
    std::iota(order.begin(), order.end(), group * group_size);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t e) { return scores[e]; });
    order.resize(keep / groups);
    std::ranges::sort(order);
    for (const int64_t expert : order) kept.push_back({{expert}, {1.0}});
  }
  return kept;
}

}  // namespace starmoe
