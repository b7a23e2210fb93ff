#include "routing/geometry/layer_probes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "routing/geometry/separation.h"

namespace starmoe::geometry {
namespace {

// The clouds of the experts' inputs or, given `run_expert`, of their outputs.
Clouds CloudsOf(const ProbedLayer& layer, const FittedRoutes& routes,
                const ExpertFunction& run_expert) {
  const auto make = [&layer, &routes, run_expert](int32_t expert) {
    const auto& [tokens, weights] = routes.members[expert];
    Cloud cloud{Eigen::MatrixXf(layer.routed.width, std::ssize(tokens)),
                Vector::Map(weights.data(), std::ssize(weights))};
    cloud.weights /= cloud.weights.sum();
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      std::ranges::copy(layer.routed.Input(tokens[i]), cloud.points.col(i).data());
    }
    if (run_expert) {
      const std::span<float> values(cloud.points.data(), cloud.points.size());
      std::ranges::copy(run_expert(expert, values), values.begin());
    }
    return cloud;
  };
  return {layer.supported, routes.load, make};
}

Json CoreOverlaps(const Separation& actual, const Separation& null, int64_t rank) {
  Json overlaps = Json::array();
  for (const int64_t directions : {rank / 2, rank, 2 * rank, 4 * rank}) {
    if (directions == 0 || directions > actual.shared_core.size()) continue;
    overlaps.push_back({{"directions", directions},
                        {"overlap", actual.shared_core.head(directions).sum()},
                        {"overlap_null", null.shared_core.head(directions).sum()}});
  }
  return overlaps;
}

// Returns why ESSI cannot be measured, if so. An index never appears without its null.
std::string ReportSeparation(const ProbedLayer& layer, const std::string& prefix,
                             const ExpertFunction& run_expert, Json& object) {
  const ProbeConfig& c = layer.config;
  if (layer.supported.size() < 2) {
    return fmt::format(
        "too few tokens: {} experts have the {} that a basis needs, and it takes two",
        layer.supported.size(), c.support);
  }
  const SeparationOptions options{c.basis_rank, c.anchors, c.neighbours,
                                  static_cast<uint64_t>(c.seed), layer.layer};
  const FittedRoutes shuffled =
      FittedRoutes::Shuffled(layer.routed, layer.split, layer.RandomFor("shuffle"));
  const auto actual = MeasureSeparation(CloudsOf(layer, layer.fitted, run_expert), options);
  const auto null = MeasureSeparation(CloudsOf(layer, shuffled, run_expert), options);
  if (!actual || !null) {
    return fmt::format(
        "fewer than two experts have tokens and neighbourhoods that span {} directions; lower "
        "basis_rank",
        c.basis_rank);
  }
  for (const auto& [name, ratio] :
       {std::pair("essi", &Separation::linear), {"affine_essi", &Separation::affine}}) {
    const std::string key = prefix + name;
    object[key] = ((*actual).*ratio).index();
    object[key + "_null"] = ((*null).*ratio).index();
    object[key + "_between"] = ((*actual).*ratio).between;
    object[key + "_within"] = ((*actual).*ratio).within;
  }
  object[prefix + "essi_experts"] = actual->experts;
  object[prefix + "essi_skipped_anchors"] = actual->skipped_anchors;
  object[prefix + "shared_core"] = CoreOverlaps(*actual, *null, c.basis_rank);
  return "";
}

void ProbeSeparation(const ProbedLayer& layer, const std::string& prefix,
                     const ExpertFunction& run_expert, Findings& findings) {
  const std::string why =
      !prefix.empty() && !run_expert
          ? kNeedsModel
          : ReportSeparation(layer, prefix, run_expert, findings.At({layer.layer}));
  if (why.empty()) return;
  for (const char* name : {"essi", "essi_null", "affine_essi", "affine_essi_null"}) {
    findings.Unmeasured({layer.layer}, prefix + name, why);
  }
  ReportEmpty(layer.layer, prefix + "shared_core", why, findings);
}

// The bases are not centred, since a residual is a share of the input itself.
ExpertBases FitBases(const ProbedLayer& layer) {
  std::vector<Matrix> bases(layer.routed.experts);
  const Vector origin = Vector::Zero(layer.routed.width);
  CloudsOf(layer, layer.fitted, {}).Visit([&](int32_t expert, const Cloud& cloud) {
    bases[expert] =
        PrincipalBasis(cloud.Moment(origin), layer.config.basis_rank).value_or(Matrix());
  });
  return ExpertBases(std::move(bases));
}

}  // namespace

Random ProbedLayer::RandomFor(const std::string& purpose) const {
  return {static_cast<uint64_t>(config.seed), fmt::format("probes/{}/{}", layer, purpose)};
}

int64_t ProbedLayer::Positions() const {
  int64_t longest = 1;
  for (const Route& route : routed.routes) longest = std::max(longest, std::ssize(route.experts));
  return std::min(longest, std::max<int64_t>(4, 2 * top_k));
}

std::string ProbedLayer::WhyNoPositions() const {
  return top_k == 1 ? kTopOne : "too few tokens: none that was kept has a second expert";
}

void ReportEmpty(int64_t layer, const std::string& list, const std::string& why,
                 Findings& findings) {
  findings.At({layer})[list] = Json::array();
  findings.Unmeasured({layer}, list, why);
}

void ProbeLayer(const ProbedLayer& layer, const ExpertFunction& run_expert, Findings& findings) {
  findings.At({layer.layer})
      .update({{"fitted_tokens", layer.fitted.tokens},
               {"eligible_experts", layer.supported.size()},
               {"load", layer.fitted.load}});
  const ProbeConfig& config = layer.config;
  if (config.Measures("essi")) ProbeSeparation(layer, "", {}, findings);
  if (config.Measures("output_essi")) ProbeSeparation(layer, "output_", run_expert, findings);
  if (config.Measures("coherence") || config.Measures("factorial")) {
    ProbeRoutes(layer, FitBases(layer), findings);
  }
}

}  // namespace starmoe::geometry
