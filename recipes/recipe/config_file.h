#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/config/node.h"

namespace starmoe {

// The edition rises when bundled files or defaults change what a recipe trains. A run or a study
// keeps the edition that it began with, and configs/edition-N has the files that have since
// changed.
inline constexpr int64_t kEdition = 2;

// Saved recipes of the first edition do not name it.
int64_t EditionOfSaved(const ConfigNode& recipe);

struct ConfigKind {
  const char* noun;
  const char* bundled_folder;
  int64_t edition = kEdition;

  ConfigKind OfEdition(int64_t other) const { return {noun, bundled_folder, other}; }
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
