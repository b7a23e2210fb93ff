#pragma once

// Results files are read leniently: what is missing, null or of another type is simply not shown.

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "recipes/report/charts.h"

namespace starmoe::report {

using Json = nlohmann::ordered_json;

const Json& Member(const Json& object, std::string_view key);  // Null if absent.
const Json& ListAt(const Json& object, std::string_view key);  // Empty if absent.
double NumberAt(const Json& object, const std::string& key);   // NaN if absent.
std::vector<double> NumbersAt(const Json& object, const std::string& key);
std::string TextAt(const Json& object, const std::string& key);  // Also spells a number.

// Reads the fields NAME and NAME_interval.
Estimate EstimateAt(const Json& object, const std::string& name);

}  // namespace starmoe::report
