#pragma once

#include "recipes/probe/subject.h"
#include "routing/geometry/layer_probes.h"

namespace starmoe {

// Says why no expert of the layer can be removed to measure its damage; empty if one can.
std::string WhyNoDamage(const Subject& subject, int64_t layer);

// For each expert of a layer, the rise in the mean loss of the `chosen` sources when it alone is
// left out, and every layer routes anew. Each expert takes a pass over them.
std::vector<double> RemovalDamage(const Subject& subject, int64_t layer,
                                  std::span<const int64_t> chosen);

// Reports how well each pruning score ranks the experts by their damage on the measured sources.
void ProbeRedundancy(const Subject& subject, const geometry::ProbedLayer& layer,
                     const geometry::ExpertFunction& run_expert, geometry::Findings& findings);

}  // namespace starmoe
