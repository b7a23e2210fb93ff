#pragma once

// The Coherent Overlap paper's tables, which set models side by side.

#include "recipes/report/json_fields.h"
#include "recipes/study/text_table.h"

namespace starmoe::report {

using NamedProbes = std::vector<std::pair<std::string, Json>>;  // Each is a probes.json.

TextTable OverlapCensus(const NamedProbes& models);      // A row for each layer of each model.
TextTable InteractionCensus(const NamedProbes& models);  // A row for each model.

}  // namespace starmoe::report
