#pragma once

// These show the result of SurveyRoutes. Each leaves the loads out if there is only one sample.

#include <nlohmann/json.hpp>

#include <string>

namespace starmoe {

// Each sample is a table of its tokens, or is coloured by expert for a terminal. Control characters
// in the samples are escaped.
enum class Coloured : bool { kNo, kYes };
std::string RoutesAsText(const nlohmann::ordered_json& routes, Coloured coloured);

std::string RoutesAsPage(const nlohmann::ordered_json& routes, const std::string& title);

}  // namespace starmoe
