#pragma once

#include <functional>

#include "routing/geometry/controls.h"
#include "routing/geometry/findings.h"
#include "routing/geometry/fitted_routes.h"
#include "routing/geometry/probe_config.h"
#include "routing/geometry/spans.h"

namespace starmoe::geometry {

// One layer's tokens and how they are to be probed. The tokens are finite and the config is
// settled.
struct ProbedLayer {
  int64_t layer;
  int64_t top_k;
  const RoutedTokens& routed;
  const SourceSplit& split;
  const ProbeConfig& config;
  FittedRoutes fitted = FittedRoutes::Actual(routed, split);
  Experts supported = fitted.WithSupport(config.support);

  Random RandomFor(const std::string& purpose) const;

  // The last place in a route that is measured. Routers without a fixed k can make very long ones.
  int64_t Positions() const;
  std::string WhyNoPositions() const;  // Why no position past the first is measured.
};

// Maps an expert's inputs[n,D] to its outputs[n,D].
using ExpertFunction = std::function<std::vector<float>(int32_t expert, std::span<const float>)>;

// Runs the configured probes that need no pass through the model. `run_expert` may be empty.
void ProbeLayer(const ProbedLayer& layer, const ExpertFunction& run_expert, Findings& findings);

// Reports one of a layer's lists as empty, and says why.
void ReportEmpty(int64_t layer, const std::string& list, const std::string& why,
                 Findings& findings);

inline constexpr const char* kTopOne = "top-1: no token has a second expert";
inline constexpr const char* kNeedsModel = "it needs the model, not a capture";

// Measures coherence, the naive contrast, the factorials and novelty, and audits the residuals.
void ProbeRoutes(const ProbedLayer& layer, const ExpertBases& bases, Findings& findings);

}  // namespace starmoe::geometry
