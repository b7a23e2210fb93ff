#include "recipes/probe/frozen_route.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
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

using Walk = Subject::Walk;

// A clean pass over one batch, from the probed layer on. It can be run again from the same
// activations, with other routes in that layer.
class Recording {
 public:
  Recording(Walk start, int64_t layer) : start_(std::move(start)), layer_(layer) {}

  // The clean pass, which must be finished before the other methods are called.
  Walk Clean() {
    Walk walk = start_;
    walk.driver.Watch([this](const Tensor&, const Routing& routing) {
      frozen_[routing.tokens.layer] = {{routing.selection.mask, routing.selection.most_pairs},
                                       routing.weights,
                                       routing.identity_weights};
      if (routing.tokens.layer != layer_) return;
      const HostRouting host(routing);
      for (int64_t t = 0; t < host.tokens(); ++t) routes_.push_back(host.RouteOf(t));
    });
    return walk;
  }

  const std::vector<Route>& routes() const { return routes_; }

  // Returns nothing if the routes are the clean ones. No route may be longer than it was.
  std::optional<Walk> Replay(const std::vector<Route>& altered) const {
    if (std::ranges::equal(altered, routes_, {}, &Route::experts, &Route::experts))
      return std::nullopt;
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
    Walk walk = start_;
    walk.driver.Freeze(std::move(frozen));
    return walk;
  }

 private:
  Walk start_;
  int64_t layer_;
  std::map<int64_t, RouteDriver::Frozen> frozen_;
  std::vector<Route> routes_;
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

// One batch's losses under each change of its routes.
struct Outcomes {
  std::vector<Losses> shortened;  // With at most one expert, two, and so on.
  Losses clean, without_leader, without_followers;
};

// All the changed passes of a wave go through the layers together.
std::vector<Outcomes> RunWave(const Subject& subject, int64_t layer,
                              const std::vector<Subject::Batch>& wave, Replacer& replacer,
                              Effects& effects) {
  std::vector<Walk> walks;
  walks.reserve(wave.size());
  for (const Subject::Batch batch : wave) walks.push_back({batch});
  subject.Advance(walks, layer);
  std::deque<Recording> recordings;
  for (Walk& walk : walks) walk = recordings.emplace_back(walk, layer).Clean();
  subject.Finish(walks);

  std::vector<Outcomes> outcomes(wave.size(), {std::vector<Losses>(effects.gains.size() + 1)});
  std::vector<Walk> replays;
  std::vector<Losses*> wanted;
  for (size_t i = 0; i < wave.size(); ++i) {
    const std::vector<Route>& routes = recordings[i].routes();
    const auto replay = [&](const std::vector<Route>& altered, Losses& losses) {
      losses = outcomes[i].clean = walks[i].losses;
      if (std::optional<Walk> walk = recordings[i].Replay(altered)) {
        replays.push_back(std::move(*walk));
        wanted.push_back(&losses);
      }
    };
    for (size_t j = 1; Losses& losses : outcomes[i].shortened)
      replay(Shortened(routes, j++), losses);
    for (size_t j = 2; Effects::Gain& gain : effects.gains) {
      gain.tokens += std::ranges::count_if(
          routes, [least = j++](const Route& r) { return r.experts.size() >= least; });
    }
    const Replacements replaced = replacer.Replace(routes);
    replay(replaced.leader, outcomes[i].without_leader);
    replay(replaced.followers, outcomes[i].without_followers);
  }
  subject.Finish(replays);
  for (size_t i = 0; i < replays.size(); ++i) *wanted[i] = std::move(replays[i].losses);
  return outcomes;
}

Effects Measure(const Subject& subject, const geometry::ProbedLayer& layer, Replacer& replacer) {
  Effects effects{std::vector<Effects::Gain>(layer.Positions() - 1)};
  // A recording keeps a mask and weights for each layer, and each replay has its own for one.
  const MoeConfig& moe = subject.model().config().moe;
  const int64_t copies = layer.Positions() + 3,
                route_bytes = 16 * moe.experts * (std::ssize(moe.layers) + copies);
  for (const auto& wave : subject.Waves(layer.split.measured(), copies, route_bytes)) {
    for (size_t b = 0;
         const Outcomes& found : RunWave(subject, layer.layer, wave, replacer, effects)) {
      const auto add = [&, batch = wave[b++]](Tally& tally, const Losses& worse,
                                              const Losses& better) {
        for (size_t i = 0; i < batch.size(); ++i) {
          tally.Add(layer.split.PlaceOf(batch[i]), worse[i].sum - better[i].sum, worse[i].terms);
        }
      };
      for (size_t j = 0; j < effects.gains.size(); ++j)
        add(effects.gains[j].tally, found.shortened[j], found.shortened[j + 1]);
      add(effects.leader, found.without_leader, found.clean);
      add(effects.followers, found.without_followers, found.clean);
      add(effects.leader_excess, found.without_leader, found.without_followers);
    }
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
