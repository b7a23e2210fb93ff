#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/node.h"

namespace starmoe {

// Each throws an Error that names the node's origin and `path` if the value has another type.
void Decode(const ConfigNode& node, const std::string& path, bool& value);
void Decode(const ConfigNode& node, const std::string& path, int64_t& value);
void Decode(const ConfigNode& node, const std::string& path, double& value);
void Decode(const ConfigNode& node, const std::string& path, std::string& value);

// A single value counts as a list of one.
template <typename T>
void Decode(const ConfigNode& node, const std::string& path, std::vector<T>& values) {
  const bool is_list = node.kind == ConfigNode::Kind::kList;
  values.assign(is_list ? node.children.size() : 1, T());
  for (size_t i = 0; i < values.size(); ++i) {
    Decode(is_list ? node.children[i] : node, path, values[i]);
  }
}

template <typename T>
void Decode(const ConfigNode& node, const std::string& path, std::optional<T>& value) {
  Decode(node, path, value.emplace());
}

ConfigNode Encode(bool value);
ConfigNode Encode(int64_t value);
ConfigNode Encode(double value);
ConfigNode Encode(const std::string& value);

template <typename T>
ConfigNode Encode(const std::vector<T>& values) {
  ConfigNode list{.kind = ConfigNode::Kind::kList};
  for (const T& value : values) list.children.push_back(Encode(value));
  return list;
}

template <typename T>
ConfigNode Encode(const std::optional<T>& value) {
  return value ? Encode(*value) : ConfigNode();
}

// "did you mean 'x'?" if a candidate is close to `word`, and otherwise the list of candidates.
std::string Suggest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace starmoe
