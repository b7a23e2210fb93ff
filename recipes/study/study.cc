#include "recipes/study/study.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/config/yaml.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/study/comparability.h"

namespace starmoe {
namespace {

using Kind = ConfigNode::Kind;

struct EffectSettings {
  std::string name;
  std::vector<std::string> from, to;

  void Describe(Fields& f) {
    f.Add("name", name, "The effect's name in the table.");
    f.Require(!name.empty(), "name", "must name the effect");
    f.Add("from", from, "The arms whose mean is subtracted.");
    f.Add("to", to, "The arms whose mean the other is subtracted from.");
    f.Require(!from.empty(), "from", "must list an arm");
    f.Require(!to.empty(), "to", "must list an arm");
  }
};

struct Settings {
  std::string out;
  std::vector<int64_t> seeds = {0, 1, 2};
  std::vector<std::string> metrics;
  std::string compare = "valid_loss";
  std::string across, best_over, better;
  bool twins = false;
  std::vector<std::string> matched;
  std::vector<EffectSettings> effects;
  ConfigNode base, arms, grid;

  void Describe(Fields& f) {
    f.Add("out", out, "The study's folder. Default: runs/ and its name.").AsPath();
    f.Require(!out.empty(), "out", "must name a folder");
    f.Add("seeds", seeds, "The seeds. Each arm is trained once with each.");
    f.Require(!seeds.empty() && std::set(seeds.begin(), seeds.end()).size() == seeds.size(),
              "seeds", "must list one or more different seeds");
    f.Add("metrics", metrics, "Further metrics to report.");
    f.Add("compare", compare, "The metric in which arms are compared.");
    f.Add("across", across, "A key of the grid, whose values are the columns of a summary.");
    f.Add("best_over", best_over, "A key of the grid over which the summary takes the best.");
    f.Choice("better", better, {"lower", "higher"}, "Which way the compared metric improves.");
    f.Require(best_over.empty() || !better.empty() || DirectionOf(compare).has_value(), "best_over",
              "needs `better: lower` or `better: higher`, since {} has no known direction",
              compare);
    f.Add("twins", twins,
          "Train the first arm again from perturbed weights, to measure the noise floor.");
    f.Add("matched", matched, "Arms that must have the first one's parameters and FLOPs.");
    f.Require(matched.size() != 1, "matched", "must list two arms or more");
    f.Sections("effects", effects, "Differences between sets of arms.");
    f.Tree("base", base);
    f.Tree("arms", arms);
    f.Tree("grid", grid);
    const auto in_grid = [&](const std::string& key) {
      return key.empty() || std::ranges::count(grid.children, key, &ConfigNode::key) > 0;
    };
    f.Require(in_grid(across), "across", "must be a key of the grid");
    f.Require(in_grid(best_over), "best_over", "must be a key of the grid");
  }
};

// A named set of changes to the base recipe, each a value under a key that may be dotted.
struct Variant {
  std::string name;
  std::vector<ConfigNode> changes;
};

// Names become folders and CSV fields, so they keep to characters that mean nothing to either.
bool IsPlain(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.' || c == '=';
}

std::vector<Variant> NamedArms(const ConfigNode& arms) {
  std::vector<Variant> variants;
  for (const ConfigNode& arm : arms.children) {
    if (!absl::ascii_isalnum(arm.key[0]) || !std::ranges::all_of(arm.key, IsPlain)) {
      Reject("{}: the arm '{}' must start with a letter or digit, and have only those and _ - . =",
             arm.origin, arm.key);
    }
    if (arm.kind != Kind::kMap && arm.kind != Kind::kNull) {
      Reject("{}: the arm '{}' must be a section of recipe keys", arm.origin, arm.key);
    }
    variants.push_back({arm.key, arm.children});
  }
  return variants.empty() ? std::vector<Variant>(1) : variants;
}

std::string Join(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + "-" + b;
}

std::string LabelOf(const ConfigNode& change) {
  std::string label = change.key.substr(change.key.rfind('.') + 1) + "=" + ToString(change);
  std::ranges::replace_if(label, std::not_fn(IsPlain), '_');
  return label;
}

void PlaceInSummary(const Variant& point, const Settings& settings, Arm& arm) {
  for (const ConfigNode& change : point.changes) {
    if (change.key == settings.across) {
      arm.column = ToString(change);
    } else if (change.key != settings.best_over) {
      arm.row = Join(arm.row, LabelOf(change));
    }
    if (change.key == settings.best_over) arm.tried = ToString(change);
  }
}

// Returns every combination of the listed values, the last key changing fastest.
std::vector<Variant> GridPoints(const ConfigNode& grid) {
  constexpr size_t kMostPoints = 4096;
  std::vector<Variant> points(1);
  for (const ConfigNode& axis : grid.children) {
    if (axis.kind != Kind::kList || axis.children.empty()) {
      Reject("{}: grid.{} must be a list of values", axis.origin, axis.key);
    }
    if (points.size() * axis.children.size() > kMostPoints) {
      Reject("{}: the grid has more than {} points", axis.origin, kMostPoints);
    }
    for (const Variant& before : std::exchange(points, {})) {
      for (ConfigNode value : axis.children) {
        value.key = axis.key;
        points.push_back({Join(before.name, LabelOf(value)), before.changes});
        points.back().changes.push_back(std::move(value));
      }
    }
  }
  return points;
}

void Apply(const Variant& variant, ConfigNode& recipe) {
  for (const ConfigNode& change : variant.changes) {
    if (change.key == "seed" || change.key == "out") {
      Reject("{}: {} is set by the study, so that the arms are paired", change.origin, change.key);
    }
    Merge(recipe, Nest(change.key, change));
  }
}

// Rejects a change to a key of the grid, which would be lost or would make an arm's name untrue.
void CheckAgrees(const Variant& point, const Variant& other) {
  ConfigNode by_grid{.kind = Kind::kMap}, by_other{.kind = Kind::kMap};
  Apply(point, by_grid);
  Apply(other, by_other);
  for (const ConfigDifference& conflict : Differences(by_grid, by_other)) {
    Reject("{}: {} is set by the study's grid", other.changes.front().origin, conflict.path);
  }
}

// Adds the matches and effects of the grid point whose arms have just been added.
void AddContrasts(const Settings& settings, const std::vector<Variant>& arms, const Variant& point,
                  const Path& path, Study& study) {
  std::vector<std::string> names(arms.size());
  std::ranges::transform(arms, names.begin(), &Variant::name);
  const auto indices = [&](const std::vector<std::string>& listed, const char* key) {
    std::vector<size_t> found;
    for (const std::string& name : listed) {
      const auto arm = std::ranges::find(names, name);
      if (arm == names.end())
        Reject("{}: {} has '{}', which is no arm; {}", path.string(), key, name,
               Suggest(name, names));
      found.push_back(study.arms.size() - (names.end() - arm));
    }
    return found;
  };
  const std::vector<size_t> matched = indices(settings.matched, "matched");
  for (size_t i = 1; i < matched.size(); ++i) study.matches.push_back({matched[0], matched[i]});
  for (const auto& [name, from, to] : settings.effects) {
    Arm placed{.row = name};
    PlaceInSummary(point, settings, placed);
    study.effects.push_back(
        {Join(name, point.name), indices(from, "effects"), indices(to, "effects"), placed.row});
  }
}

// Adds a twin of the first arm at each point of the grid.
void AddTwins(size_t arms_at_a_point, Study& study) {
  constexpr double kPerturbation = 1e-6;
  for (size_t arm = 0, end = study.arms.size(); arm < end; arm += arms_at_a_point) {
    Arm twin = study.arms[arm];
    twin.name = Join(twin.name, "twin");
    twin.row = Join(twin.row, "twin");
    twin.baseline = arm;
    twin.is_twin = true;
    twin.recipe.perturbation += kPerturbation;
    if (std::ranges::count(study.arms, twin.name, &Arm::name) > 0) {
      Reject("{}: two arms would be named {}", study.file.string(), twin.name);
    }
    study.arms.push_back(std::move(twin));
  }
}

// The edition of the cells in a study's folder, if it has any.
std::optional<int64_t> EditionOfCells(const Path& out) {
  std::error_code absent;
  for (const auto& arm : std::filesystem::directory_iterator(out, absent)) {
    for (const auto& cell : std::filesystem::directory_iterator(arm, absent)) {
      if (!cell.path().filename().string().starts_with("seed-")) continue;
      const auto checkpoint = CheckpointsOf(cell).NewestWithIntact(kRecipeFile);
      if (checkpoint) return EditionOfSaved(ReadSavedRecipe(checkpoint->folder()));
    }
  }
  return {};
}

// A study's file with the command line's changes.
struct Source {
  Path path;
  Settings settings;
  Variant command_line;
  ConfigNode base;
};

Source ReadSource(const ConfigFile& file, int64_t edition,
                  const std::vector<std::string>& overrides) {
  Source source{file.path()};
  auto& [path, settings, command_line, base] = source;
  ConfigNode node = file.Keys(edition);
  for (const std::string& argument : overrides) {
    ConfigNode change = ParseOverride(argument);
    const std::string& key = change.children.front().key;
    if (key == "out" || key == "seeds" || key == "twins") {
      Merge(node, std::move(change));
    } else {
      command_line.changes.push_back(change.children.front());
    }
  }
  settings.out = "runs" / path.stem();
  Fields::Read(node, settings);
  if (settings.arms.children.empty() && settings.grid.children.empty()) {
    Reject("{} has neither arms nor a grid", path.string());
  }
  if (const ConfigNode* seed = settings.base.Find("seed")) {
    Reject("{}: a study takes a list of seeds, beside its base", seed->origin);
  }
  base = ApplyExtends(kRecipes.OfEdition(edition), settings.base);
  Apply(command_line, base);
  if (base.Find("edition") == nullptr && edition != kEdition)
    Merge(base, Nest("edition", Encode(edition)));
  return source;
}

Source ReadInOwnEdition(const std::string& name, const std::vector<std::string>& overrides) {
  const ConfigFile file(kStudies, name);
  Source source = ReadSource(file, kEdition, overrides);
  const int64_t edition =
      ValueAt(source.base, "edition", EditionOfCells(source.settings.out).value_or(kEdition));
  return edition == kEdition ? source : ReadSource(file, edition, overrides);
}

}  // namespace

Recipe Study::RecipeOf(size_t cell) const {
  const Arm& arm = arms[cell % arms.size()];
  Recipe recipe = arm.recipe;
  recipe.seed = seeds[cell / arms.size()];
  recipe.out = out / arm.name / fmt::format("seed-{}", recipe.seed);
  return recipe;
}

// The precision is left out, since the first cell to be saved settles it.
uint64_t Study::Fingerprint() const {
  uint64_t hash = Hash(fmt::format("{} {}", out.string(), fmt::join(seeds, " ")));
  for (const Arm& arm : arms) {
    ConfigNode keys = Fields::Write(arm.recipe);
    EraseKey(keys, "precision");
    hash = Hash(arm.name + ToString(keys), hash);
  }
  return hash;
}

Study LoadStudy(const std::string& name, const std::vector<std::string>& overrides) {
  const auto [path, settings, command_line, base] = ReadInOwnEdition(name, overrides);
  Study study{settings.out,
              settings.seeds,
              settings.metrics,
              settings.compare,
              !settings.across.empty() || !settings.best_over.empty(),
              settings.best_over,
              path};
  const std::vector<Variant> arms = NamedArms(settings.arms);
  for (const Variant& point : GridPoints(settings.grid)) {
    const size_t baseline = arms.size() > 1 ? study.arms.size() : 0;
    CheckAgrees(point, command_line);
    for (const Variant& arm : arms) {
      CheckAgrees(point, arm);
      const std::string arm_name = Join(arm.name, point.name);
      if (std::ranges::count(study.arms, arm_name, &Arm::name) > 0) {
        Reject("{}: two arms would be named {}", path.string(), arm_name);
      }
      ConfigNode tree = base;
      Apply(point, tree);
      Apply(arm, tree);
      Recipe recipe = ResolveRecipe(std::move(tree), study.out);
      LayOut(recipe, /*ranks=*/1);
      if (!recipe.data->HasValid())
        Reject("{}: {} needs data.valid to be compared on", path.string(), arm_name);
      study.arms.push_back({arm_name, baseline, std::move(recipe), arm.name, settings.compare});
      PlaceInSummary(point, settings, study.arms.back());
    }
    AddContrasts(settings, arms, point, path, study);
  }
  if (settings.twins) AddTwins(arms.size(), study);
  MakeComparable(path, study);
  study.better = settings.better.empty()      ? DirectionOf(study.compare).value_or(Better::kLower)
                 : settings.better == "lower" ? Better::kLower
                                              : Better::kHigher;
  return study;
}

}  // namespace starmoe
