#pragma once

#include "routing/geometry/layer_probes.h"
#include "routing/geometry/spans.h"

namespace starmoe::geometry {

// Coherence and the naive contrast; the factorial, its variants and novelty; and the audit.
void ProbeRoutes(const ProbedLayer& layer, const ExpertBases& bases, Findings& findings);

}  // namespace starmoe::geometry
