#include "recipes/probe/frozen_route.h"

#include <algorithm>
#include <functional>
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
      frozen_[routing.tokens.layer] = {routing.selection, routing.weights};
      if (routing.tokens.layer != layer) return;
      const HostRouting host(routing);
      for (int64_t t = 0; t < host.tokens(); ++t) routes_.push_back(host.RouteOf(t));
    };
    clean_ = subject.Run(batch, RouteDriver::ForWatching(record), Sources::Scored::kYes);
  }

  const Losses& clean() const { return clean_; }

  // `alter` gets each token's route, and may not lengthen it.
  Losses Replay(const std::function<void(Route&)>& alter) const {
    auto frozen = frozen_;
    auto& [selection, weights] = frozen.at(layer_);
    const Shape shape = selection.mask.shape();
    std::vector<float> mask(selection.mask.size()), gates(mask.size());
    bool is_altered = false;
    for (size_t t = 0; t < routes_.size(); ++t) {
      Route route = routes_[t];
      alter(route);
      is_altered |= route.experts != routes_[t].experts;
      for (size_t j = 0; j < route.experts.size(); ++j) {
        mask[t * shape[1] + route.experts[j]] = 1;
        gates[t * shape[1] + route.experts[j]] = static_cast<float>(route.gates[j]);
      }
    }
    if (!is_altered) return clean_;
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

// Swaps the leader, or all the experts after it, for controls that keep the gates.
class Replacement {
 public:
  enum class Of { kLeader, kFollowers };

  Replacement(const geometry::ProbedLayer& layer, Of which)
      : controls_(layer.supported, layer.fitted.load,
                  layer.RandomFor(which == Of::kLeader ? "leader" : "followers")),
        which_(which) {}

  void operator()(Route& route) {
    const uint64_t draw = tokens_++;
    if (route.experts.empty()) return;
    const std::span<int32_t> all = route.experts;
    auto replaced = all.first(1), kept = all.subspan(1);
    if (which_ == Of::kFollowers) std::swap(replaced, kept);
    if (replaced.empty() || !controls_.AreEligible(all)) return;
    const std::optional<geometry::Experts> control = controls_.Draw(replaced, all, kept, draw);
    if (!control) return;
    std::ranges::copy(*control, replaced.begin());
    ++replaced_;
  }

  double coverage() const { return static_cast<double>(replaced_) / static_cast<double>(tokens_); }

 private:
  geometry::Controls controls_;
  Of which_;
  int64_t tokens_ = 0, replaced_ = 0;
};

struct Effects {
  std::vector<Tally> gains;  // By position, from 2.
  Tally leader, followers, leader_excess;
  double terms = 0;
};

Effects Measure(const Subject& subject, const geometry::ProbedLayer& layer, Replacement& leader,
                Replacement& followers) {
  Effects effects{std::vector<Tally>(layer.Positions() - 1)};
  for (const auto batch : subject.Batches(layer.split.measured())) {
    const Recording recording(subject, batch, layer.layer);
    const auto add = [&](Tally& tally, const Losses& worse, const Losses& better) {
      for (size_t i = 0; i < batch.size(); ++i) {
        tally.Add(layer.split.PlaceOf(batch[i]), worse[i].sum - better[i].sum, worse[i].terms);
      }
    };
    const auto keeping = [&](size_t count) {
      return recording.Replay(
          [=](Route& route) { route.experts.resize(std::min(count, route.experts.size())); });
    };
    Losses fewer = keeping(1);
    for (size_t j = 2; Tally& gain : effects.gains) {
      Losses more = keeping(j++);
      add(gain, fewer, more);
      fewer = std::move(more);
    }
    const Losses without_leader = recording.Replay(std::ref(leader));
    const Losses without_followers = recording.Replay(std::ref(followers));
    add(effects.leader, without_leader, recording.clean());
    add(effects.followers, without_followers, recording.clean());
    add(effects.leader_excess, without_leader, without_followers);
    for (const Sources::Loss& loss : recording.clean()) effects.terms += loss.terms;
  }
  return effects;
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
  Replacement leader(layer, Replacement::Of::kLeader),
      followers(layer, Replacement::Of::kFollowers);
  const Effects effects = Measure(subject, layer, leader, followers);
  if (effects.terms == 0) {
    return ReportNoLosses(layer.layer, "too few tokens: no measured source has a loss", findings);
  }
  for (int64_t j = 2; const Tally& gain : effects.gains) {
    findings.Estimate({layer.layer, "frozen_route", j++}, "gain", gain, 0);
  }
  const bool is_top_one = effects.gains.empty();
  if (is_top_one) geometry::ReportEmpty(layer.layer, "frozen_route", geometry::kTopOne, findings);

  const auto report = [&](const char* name, const Tally& tally, double coverage) {
    if (coverage > 0) return findings.Estimate({layer.layer}, name, tally, 0);
    findings.Unmeasured({layer.layer}, name,
                        is_top_one && leader.coverage() > 0 ? geometry::kTopOne
                                                            : Explain(geometry::Skip::kNoControl));
  };
  report("leader_damage", effects.leader, leader.coverage());
  report("follower_damage", effects.followers, followers.coverage());
  report("leader_excess", effects.leader_excess, std::min(leader.coverage(), followers.coverage()));
  findings.At({layer.layer})
      .update(
          {{"leader_coverage", leader.coverage()}, {"follower_coverage", followers.coverage()}});
}

}  // namespace starmoe
