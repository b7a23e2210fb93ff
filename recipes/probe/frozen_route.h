#pragma once

#include "recipes/probe/subject.h"
#include "routing/geometry/layer_probes.h"

namespace starmoe {

// Replays every layer's routes and gates on the measured sources, with one layer's altered, and
// reports what that does to the loss.
void ProbeFrozenRoutes(const Subject& subject, const geometry::ProbedLayer& layer,
                       geometry::Findings& findings);

// Reports those measures as missing, where there can be no loss.
void ReportNoLosses(int64_t layer, const std::string& why, geometry::Findings& findings);

}  // namespace starmoe
