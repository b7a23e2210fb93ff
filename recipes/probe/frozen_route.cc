#include "recipes/probe/frozen_route.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "recipes/probe/host_routing.h"
#include "routing/geometry/readings.h"

namespace starmoe {
namespace {

using geometry::Route;
using geometry::Tally;
using Losses = std::vector<Sources::Loss>;

// A clean pass over one batch, which can be run again with other routes in one layer.
class Recording {
 public:
  Recording(const Subject& subject, std::span<const int64_t> batch, int64_t layer)
      : subject_(subject), batch_(batch), layer_(layer) {
    const auto record = [&](const Tensor&, const Routing& routing) {
      frozen_[routing.tokens.layer] = {routing.selection, routing.weights,
                                       routing.identity_weights};
      if (routing.tokens.layer != layer) return;
      const HostRouting host(routing);
      for (int64_t t = 0; t < host.tokens(); ++t) routes_.push_back(host.RouteOf(t));
    };
    clean_ = subject.Run(batch, RouteDriver::ForWatching(record), Sources::Scored::kYes);
  }

  const Losses& clean() const { return clean_; }

  const std::vector<Route>& routes() const { return routes_; }

  // No route may be longer than it was.
  Losses Replay(const std::vector<Route>& altered) const {
    if (std::ranges::equal(altered, routes_, {}, &Route::experts, &Route::experts)) return clean_;
    auto frozen = frozen_;
    auto& [selection, weights, identity_weights] = frozen.at(layer_);
    const Shape shape = selection.mask.shape();
    std::vector<float> mask(selection.mask.size()), gates(mask.size());
    for (size_t t = 0; t < routes_.size(); ++t) {
      const Route& route = altered[t];
      for (size_t j = 0; j < route.experts.size(); ++j) {
        mask[t * shape[1] + route.experts[j]] = 1;
        gates[t * shape[1] + route.experts[j]] = static_cast<float>(route.gates[j]);
      }
    }
    selection.mask = Tensor::FromFloats(weights.device(), shape, mask);
    weights = Tensor::FromFloats(weights.device(), shape, gates);
    return subject_.Run(batch_, RouteDriver::ForReplay(std::move(frozen)), Sources::Scored::kYes);
  }

 private:
  const Subject& subject_;
  std::span<const int64_t> batch_;
  int64_t layer_;
  std::map<int64_t, RouteDriver::Frozen> frozen_;
  std::vector<Route> routes_;
  Losses clean_;
};

// A batch's routes with controls for the leader, and with controls for all the others. A token is
// altered in both or in neither, so that the two damages are of the same tokens.
struct Replacements {
  std::vector<Route> leader, followers;
};

class Replacer {
 public:
  explicit Replacer(const geometry::ProbedLayer& layer)
      : for_leader_(layer.supported, layer.fitted.load, layer.RandomFor("leader")),
        for_followers_(layer.supported, layer.fitted.load, layer.RandomFor("followers")),
        is_top_one_(layer.Positions() == 1) {}

  Replacements Replace(const std::vector<Route>& routes) {
    Replacements all{routes, routes};
    for (size_t t = 0; t < routes.size(); ++t, ++tokens_) {
      const std::span<const int32_t> route = routes[t].experts;
      if (route.size() < (is_top_one_ ? 1 : 2) || !for_leader_.AreEligible(route)) continue;
      const auto leader = route.first(1), followers = route.subspan(1);
      const auto first = for_leader_.Draw(leader, route, followers, tokens_);
      const auto rest = is_top_one_ ? geometry::Experts()
                                    : for_followers_.Draw(followers, route, leader, tokens_);
      if (!first || !rest) continue;
      all.leader[t].experts[0] = first->front();
      std::ranges::copy(*rest, all.followers[t].experts.begin() + 1);
      ++replaced_;
    }
    return all;
  }

  int64_t tokens() const { return tokens_; }
  int64_t replaced() const { return replaced_; }

 private:
  geometry::Controls for_leader_, for_followers_;
  bool is_top_one_;
  int64_t tokens_ = 0, replaced_ = 0;
};

std::vector<Route> Shortened(std::vector<Route> routes, size_t count) {
  for (Route& route : routes) route.experts.resize(std::min(count, route.experts.size()));
  return routes;
}

struct Effects {
  struct Gain {
    Tally tally;
    int64_t tokens = 0;  // The tokens that have an expert at this position.
  };

  std::vector<Gain> gains;  // One for each position in a route, from the second.
  Tally leader, followers, leader_excess;
};

Effects Measure(const Subject& subject, const geometry::ProbedLayer& layer, Replacer& replacer) {
  Effects effects{std::vector<Effects::Gain>(layer.Positions() - 1)};
  for (const auto batch : subject.Batches(layer.split.measured())) {
    const Recording recording(subject, batch, layer.layer);
    const std::vector<Route>& routes = recording.routes();
    const auto add = [&](Tally& tally, const Losses& worse, const Losses& better) {
      for (size_t i = 0; i < batch.size(); ++i) {
        tally.Add(layer.split.PlaceOf(batch[i]), worse[i].sum - better[i].sum, worse[i].terms);
      }
    };
    Losses fewer = recording.Replay(Shortened(routes, 1));
    for (size_t j = 2; Effects::Gain& gain : effects.gains) {
      gain.tokens +=
          std::ranges::count_if(routes, [&](const Route& r) { return r.experts.size() >= j; });
      Losses more = recording.Replay(Shortened(routes, j++));
      add(gain.tally, fewer, more);
      fewer = std::move(more);
    }
    const Replacements replaced = replacer.Replace(routes);
    const Losses without_leader = recording.Replay(replaced.leader);
    const Losses without_followers = recording.Replay(replaced.followers);
    add(effects.leader, without_leader, recording.clean());
    add(effects.followers, without_followers, recording.clean());
    add(effects.leader_excess, without_leader, without_followers);
  }
  return effects;
}

void ReportDamage(const geometry::ProbedLayer& probed, const Effects& effects,
                  const Replacer& replacer, geometry::Findings& findings) {
  const int64_t layer = probed.layer, tokens = replacer.tokens(), replaced = replacer.replaced();
  const auto report = [&](const char* name, const Tally& tally, bool needs_followers) {
    if (needs_followers && effects.gains.empty())
      return findings.Unmeasured({layer}, name, probed.WhyNoPositions());
    if (replaced >= geometry::kLeastTokens && 2 * replaced >= tokens)
      return findings.Estimate({layer}, name, tally, 0);
    findings.Unmeasured(
        {layer}, name,
        fmt::format("too few tokens: only {} of {} have eligible experts, and controls for them",
                    replaced, tokens));
  };
  report("leader_damage", effects.leader, false);
  report("follower_damage", effects.followers, true);
  report("leader_excess", effects.leader_excess, true);
  findings.At({layer})["damage_coverage"] =
      static_cast<double>(replaced) / static_cast<double>(tokens);
}

}  // namespace

void ReportNoLosses(int64_t layer, const std::string& why, geometry::Findings& findings) {
  geometry::ReportEmpty(layer, "frozen_route", why, findings);
  for (const char* name : {"leader_damage", "follower_damage", "leader_excess"}) {
    findings.Unmeasured({layer}, name, why);
  }
}

void ProbeFrozenRoutes(const Subject& subject, const geometry::ProbedLayer& layer,
                       geometry::Findings& findings) {
  if (!subject.sources().have_targets) {
    return ReportNoLosses(layer.layer, "the examples have no labels", findings);
  }
  Replacer replacer(layer);
  const Effects effects = Measure(subject, layer, replacer);
  if (effects.leader.Sources() == 0) {
    return ReportNoLosses(layer.layer, "too few tokens: no measured source has a loss", findings);
  }
  for (int64_t j = 2; const auto& [tally, tokens] : effects.gains) {
    const geometry::Entry entry{layer.layer, "frozen_route", j++};
    tokens >= geometry::kLeastTokens
        ? findings.Estimate(entry, "gain", tally, 0)
        : findings.Unmeasured(entry, "gain",
                              fmt::format("too few tokens: {} have a route this long", tokens));
    findings.At(entry).update(
        {{"tokens", tokens},
         {"coverage", static_cast<double>(tokens) / static_cast<double>(replacer.tokens())}});
  }
  if (effects.gains.empty())
    geometry::ReportEmpty(layer.layer, "frozen_route", layer.WhyNoPositions(), findings);
  ReportDamage(layer, effects, replacer, findings);
}

}  // namespace starmoe
