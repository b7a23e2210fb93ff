#pragma once

#include <nlohmann/json.hpp>

namespace starmoe {

// Of a probes.json: every null has its reason beside it, and no reason stands beside a number.
void ExpectEveryGapExplained(const nlohmann::json& probes);

// The same layout, and numbers within the tolerance.
void ExpectSameProbes(const nlohmann::json& actual, const nlohmann::json& expected,
                      double tolerance);

}  // namespace starmoe
