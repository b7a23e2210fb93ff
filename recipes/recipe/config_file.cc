#include "recipes/recipe/config_file.h"

#include <algorithm>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "engine/config/scalars.h"
#include "engine/config/yaml.h"
#include "recipes/model/installation.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

// `context` opens the message if there is no such file.
Path Find(const ConfigKind& kind, const std::string& name, const Path& folder,
          const std::string& context) {
  const Path file = Path(kind.bundled_folder) / (name + ".yaml");
  const Path earlier = ShareFolder() / fmt::format("edition-{}", kind.edition);
  for (const Path& path : {folder / name, earlier / file, ShareFolder() / file}) {
    if (fs::exists(path) && !fs::is_directory(path)) return path;
  }
  const std::vector<std::string> bundled = BundledNames(kind);
  Reject("{}'{}' is neither a file nor a bundled {}{}", context, name, kind.noun,
         bundled.empty() ? "" : "; of those, " + Suggest(name, bundled));
}

Path FindParent(const ConfigKind& kind, const ConfigNode& extends, const Path& folder) {
  std::string name;
  Decode(extends, "extends", name);
  return Find(kind, name, folder, extends.origin + ": ");
}

// A value in another encoding would be altered in the run's own copy of the recipe.
void CheckUtf8(const ConfigNode& node) {
  if (ValidUtf8Size(node.text) < node.text.size()) {
    Reject("{}: not UTF-8 text; save the file as UTF-8, and write \\xa0 for the escape \\_",
           node.origin);
  }
  std::ranges::for_each(node.children, CheckUtf8);
}

ConfigNode Read(const Path& file) {
  ConfigNode node = ReadYaml(file);
  CheckUtf8(node);
  return node;
}

ConfigNode Extend(const ConfigKind& kind, ConfigNode node, const Path& folder, int depth) {
  constexpr int kMostParents = 16;
  ConfigNode merged;
  if (const ConfigNode* extends = node.Find("extends")) {
    if (depth == kMostParents) {
      Reject("{}: files extend each other in a circle, or over {} deep", extends->origin,
             kMostParents);
    }
    const Path parent = FindParent(kind, *extends, folder);
    merged = Extend(kind, Read(parent), parent.parent_path(), depth + 1);
  }
  // A study's base is relative to the file that names it, not to one that inherits it.
  if (const ConfigNode* extends = node.Find("base.extends")) {
    ConfigNode located = *extends;
    located.text = FindParent(kRecipes.OfEdition(kind.edition), *extends, folder);
    Merge(node, Nest("base.extends", std::move(located)));
  }
  // Keys that start with x- only hold anchors.
  std::erase_if(node.children, [](const ConfigNode& child) {
    return child.key == "extends" || child.key.starts_with("x-");
  });
  Merge(merged, std::move(node));
  return merged;
}

}  // namespace

int64_t EditionOfSaved(const ConfigNode& recipe) { return ValueAt<int64_t>(recipe, "edition", 1); }

std::vector<std::string> BundledNames(const ConfigKind& kind) {
  std::vector<std::string> names;
  std::error_code none_installed;
  for (const auto& entry :
       fs::directory_iterator(ShareFolder() / kind.bundled_folder, none_installed)) {
    names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

ConfigFile::ConfigFile(const ConfigKind& kind, std::string name)
    : kind_(kind),
      name_(std::move(name)),
      path_(Find(kind, name_, "", "")),
      own_keys_(Read(path_)) {}

ConfigNode ConfigFile::Keys(int64_t edition) const {
  const ConfigKind kind = kind_.OfEdition(edition);
  const Path path = Find(kind, name_, "", "");
  return Extend(kind, path == path_ ? own_keys_ : Read(path), path.parent_path(), 0);
}

ConfigNode ApplyExtends(const ConfigKind& kind, ConfigNode node) {
  return Extend(kind, std::move(node), "", 0);
}

}  // namespace starmoe
