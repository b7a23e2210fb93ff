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

// A file that is read only once, since it may be a pipe.
class ConfigFile {
 public:
  // `name` is a file, or else a bundled one.
  ConfigFile(const ConfigKind& kind, std::string name);

  const Path& path() const { return path_; }

  // The file's keys, merged over those of the file that it extends.
  ConfigNode Keys(int64_t edition = kEdition) const;

 private:
  ConfigKind kind_;
  std::string name_;
  Path path_;
  ConfigNode own_keys_;
};

// Merges a study's base over the recipe that it extends, which ConfigFile has turned into a path.
ConfigNode ApplyExtends(const ConfigKind& kind, ConfigNode node);

}  // namespace starmoe
