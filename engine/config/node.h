#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace starmoe {

// A tree of settings that remembers where each came from. Scalars stay text until a field reads
// them, so the field decides the type, not YAML's guesswork.
struct ConfigNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string key;     // In the parent, if that is a map.
  std::string text;    // Of a scalar.
  std::string origin;  // "demo.yaml:12", "command line"
  std::vector<ConfigNode> children;

  // Set when a config is written out.
  bool is_string = false;
  std::string help;

  // Inherited by a section whose `type` has since been changed, so the new type need not know it.
  bool from_other_type = false;

  // Follows a dotted path. Null if a key is absent or has no value.
  const ConfigNode* Find(std::string_view path) const;
};

// A tree with just `value`, under a dotted path.
ConfigNode Nest(std::string_view path, ConfigNode value);

// Maps merge key by key; anything else in `over` replaces what `base` had.
void Merge(ConfigNode& base, ConfigNode over);

struct ConfigDifference {
  std::string path, before, after;
};

std::vector<ConfigDifference> Differences(const ConfigNode& before, const ConfigNode& after);

// On one line, for messages.
std::string ToString(const ConfigNode& node);

}  // namespace starmoe
