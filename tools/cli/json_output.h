#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/config/fields.h"

namespace starmoe::cli {

using Json = nlohmann::ordered_json;

// Prints one line, replacing invalid UTF-8, as in a path or a sample that is cut mid-character.
inline void PrintJson(const Json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

// The node must come from Fields::Write, whose scalars are JSON.
inline Json ToJson(const ConfigNode& node) {
  if (node.kind == ConfigNode::Kind::kNull) return nullptr;
  if (node.kind == ConfigNode::Kind::kScalar) {
    return node.is_string ? Json(node.text) : Json::parse(node.text);
  }
  Json json = node.kind == ConfigNode::Kind::kMap ? Json::object() : Json::array();
  for (const ConfigNode& child : node.children) {
    (json.is_object() ? json[child.key] : json.emplace_back()) = ToJson(child);
  }
  return json;
}

}  // namespace starmoe::cli
