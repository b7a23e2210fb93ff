#include "recipes/probe/redundancy.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "data/labelled/metrics.h"
#include "routing/geometry/expert_scores.h"

namespace starmoe {
namespace {

std::vector<float> OfferedBy(const Router& router) {
  return router.offered() ? router.offered().ToFloats()
                          : std::vector<float>(router.setup().experts, 1);
}

}  // namespace

std::string WhyNoDamage(const Subject& subject, int64_t layer) {
  if (!subject.sources().have_targets) return "the data has no labels";
  const Router& router = subject.model().router(layer);
  const bool can_spare = std::ranges::count(OfferedBy(router), 1) > router.setup().top_k;
  return can_spare ? "" : "every token visits every expert";
}

std::vector<double> RemovalDamage(const Subject& subject, int64_t layer,
                                  std::span<const int64_t> chosen) {
  Router& router = subject.model().router(layer);
  const absl::Cleanup restore = [&router, usual = router.offered()] { router.set_offered(usual); };
  const std::vector<float> all = OfferedBy(router);
  const int64_t experts = router.setup().real_experts();
  std::vector<double> sums(experts + 1);  // The last is the whole model's.
  double terms = 0;
  for (const std::vector<Subject::Batch>& wave : subject.Waves(chosen, /*copies=*/2)) {
    std::vector<Subject::Walk> saved;
    saved.reserve(wave.size());
    for (const Subject::Batch batch : wave) saved.push_back({batch});
    subject.Advance(saved, layer);
    for (int64_t e = 0; e <= experts; ++e) {
      std::vector<float> others = all;
      if (e < experts) others[e] = 0;
      router.set_offered(Tensor::FromFloats(subject.model().device(), {std::ssize(all)}, others));
      std::vector<Subject::Walk> walks = saved;
      subject.Finish(walks);
      for (const Subject::Walk& walk : walks) {
        for (const Sources::Loss& loss : walk.losses) {
          sums[e] += loss.sum;
          if (e == experts) terms += loss.terms;
        }
      }
    }
  }
  std::vector<double> damage(experts);
  for (int64_t e = 0; e < experts; ++e) damage[e] = (sums[e] - sums[experts]) / terms;
  return damage;
}

void ProbeRedundancy(const Subject& subject, const geometry::ProbedLayer& layer,
                     const geometry::ExpertFunction& run_expert, geometry::Findings& findings) {
  const geometry::RoutedTokens& routed = layer.routed;
  const std::string why =
      layer.split.measured().empty() ? "no source is held out" : WhyNoDamage(subject, layer.layer);
  if (!why.empty()) return findings.Unmeasured({layer.layer}, "redundancy", why);

  geometry::ExpertActivity activity(routed.experts);
  activity.Add(routed.inputs, routed.routes, run_expert);
  geometry::ExpertScores scores = activity.Scores();
  scores["overlap"] = geometry::OverlapScores(routed, layer.config.basis_rank);
  scores["random"] = geometry::RandomScores(routed.experts, layer.layer, layer.config.seed);
  const std::vector<double> damage = RemovalDamage(subject, layer.layer, layer.split.measured());
  const std::vector<float> offered = OfferedBy(subject.model().router(layer.layer));
  const auto of_offered = [&](const std::vector<double>& all) {
    std::vector<double> some;
    for (size_t e = 0; e < all.size(); ++e) {
      if (offered[e] != 0) some.push_back(all[e]);
    }
    return some;
  };
  geometry::Json correlations;
  for (const auto& [name, values] : scores) {
    correlations[name] =
        MeasureAgreement(MetricSet::kCorrelation, of_offered(values), of_offered(damage))
            .metrics[1]
            .second;
  }
  findings.At({layer.layer})["redundancy"] = {
      {"damage", damage}, {"scores", scores}, {"rank_correlation", correlations}};
}

}  // namespace starmoe
