#pragma once

// Tables of a probes.json, for the terminal and for the page.

#include <string>

#include "recipes/report/json_fields.h"
#include "recipes/study/text_table.h"

namespace starmoe::report {

std::string ProbeScale(const Json& probes);  // A sentence on how much was probed.
TextTable LayerTable(const Json& probes);
TextTable FactorialTable(const Json& probes);
TextTable SensitivityTable(const Json& probes);
TextTable RedundancyTable(const Json& probes);
TextTable UnmeasuredTable(const Json& probes);

// Returns all the tables but the sensitivity table, as Markdown.
std::string ProbeSummary(const Json& probes);

}  // namespace starmoe::report
