#pragma once

#include <nlohmann/json.hpp>

namespace starmoe {

// Expects every null in a probes.json to have a reason beside it, and no number to have one.
void ExpectEveryGapExplained(const nlohmann::json& probes);

// The same layout, and numbers within the tolerance.
void ExpectSameProbes(const nlohmann::json& actual, const nlohmann::json& expected,
                      double tolerance);

}  // namespace starmoe
