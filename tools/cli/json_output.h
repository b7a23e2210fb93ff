#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace starmoe::cli {

using Json = nlohmann::ordered_json;

// Prints one line, replacing invalid UTF-8, as in a path or a sample that is cut mid-character.
inline void PrintJson(const Json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace starmoe::cli
