#pragma once

#include "recipes/probe/subject.h"
#include "recipes/shrink/smaller_model.h"

namespace starmoe {

// HC-SMoE (arXiv 2410.08589): clusters each layer's experts by their mean output over all tokens,
// and weighs a cluster's members by how often they are chosen.
LayerBlends ClusterExperts(const Subject& subject, int64_t keep);

}  // namespace starmoe
