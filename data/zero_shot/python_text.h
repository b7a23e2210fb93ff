#pragma once

// The tasks' prompts are defined by Python programs, so these treat valid UTF-8 as Python's str
// does.

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace starmoe::python {

std::string_view Strip(std::string_view text);
std::string_view StripEnd(std::string_view text);
std::string Capitalize(std::string_view text);

// Parses the repr of lists, dicts and strings. Throws what nlohmann::json does.
nlohmann::json ParseLiteral(std::string_view text);

}  // namespace starmoe::python
