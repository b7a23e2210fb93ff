#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/config/node.h"

namespace starmoe {

struct ConfigKind {
  const char* noun;
  const char* bundled_folder;
};

inline constexpr ConfigKind kRecipes{"recipe", "recipes"};
inline constexpr ConfigKind kStudies{"study", "studies"};
inline constexpr ConfigKind kProbeSettings{"set of probe settings", "probes"};

std::vector<std::string> BundledNames(const ConfigKind& kind);

// `name` is a file, or else a bundled one.
Path FindConfigFile(const ConfigKind& kind, const std::string& name);

// Reads the file's keys, merged over those of the file that it extends.
ConfigNode ReadConfigFile(const ConfigKind& kind, const Path& path);

// Does the same for a study's base, whose `extends` ReadConfigFile has turned into a path.
ConfigNode ApplyExtends(const ConfigKind& kind, ConfigNode node);

}  // namespace starmoe
