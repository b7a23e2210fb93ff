// Prints docs/recipe-keys.md from what the config structs say of themselves.

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "engine/config/yaml.h"
#include "recipes/recipe/recipe.h"

namespace starmoe {
namespace {

constexpr const char* kIntroduction = R"(# Recipe keys

[recipes.md](recipes.md) says how a recipe is read. `starmoe check RECIPE --explain` prints these lines for one recipe.
A key with nothing under "For" is always there. Otherwise that column names the model families, tasks or types that have it. `ginc` stands for `pretrain` with `data.type: ginc`.

This page is written by `build/starmoe_recipe_keys > docs/recipe-keys.md`.
)";

// The keys of a section, gathered over its variants.
class Table {
 public:
  void Add(const std::string& variant, const ConfigNode& section, const std::string& prefix = "") {
    if (prefix.empty()) ++variants_;
    for (const ConfigNode& node : section.children) {
      if (node.kind == ConfigNode::Kind::kMap) {
        Add(variant, node, prefix + node.key + ".");
      } else {
        RowOf(prefix + node.key, node).variants.push_back(variant);
      }
    }
  }

  void Print(std::string_view title, std::string_view preface = "") const {
    const bool varies = !std::ranges::all_of(rows_, [&](const Row& row) { return InAll(row); });
    fmt::print("\n## {}\n\n{}{}", title, preface, preface.empty() ? "" : "\n\n");
    fmt::print("| Key |{} Default | Meaning |\n|---|---|---|{}\n", varies ? " For |" : "",
               varies ? "---|" : "");
    for (const Row& row : rows_) {
      const std::string variants = InAll(row) ? "" : fmt::to_string(fmt::join(row.variants, ", "));
      fmt::print("| `{}` |{} {} | {} |\n", row.key, varies ? " " + variants + " |" : "",
                 AsText(row.fallback), AsText(row.meaning));
    }
  }

 private:
  struct Row {
    std::string key, fallback, meaning;
    std::vector<std::string> variants;
  };

  static std::string AsText(const std::string& text) {
    return absl::StrReplaceAll(text, {{"|", "\\|"}, {"*", "\\*"}, {"<", "\\<"}});
  }

  bool InAll(const Row& row) const { return row.variants.size() == variants_; }

  // A default that depends on other keys is told in the help, as "Default: 4 * width."
  Row& RowOf(const std::string& key, const ConfigNode& node) {
    Row row{key, ToString(node), node.help};
    constexpr std::string_view kMark = " Default: ";
    if (const size_t mark = row.meaning.find(kMark); mark != std::string::npos) {
      const size_t start = mark + kMark.size();
      const size_t stop = std::min(row.meaning.find(". ", start), row.meaning.size() - 1);
      row.fallback = row.meaning.substr(start, stop - start);
      row.meaning.erase(mark, stop + 1 - mark);
    }
    auto place = rows_.end();
    for (auto other = rows_.begin(); other != rows_.end(); ++other) {
      if (other->key != key) continue;
      if (other->fallback == row.fallback && other->meaning == row.meaning) return *other;
      place = other + 1;
    }
    return *rows_.insert(place, std::move(row));
  }

  std::vector<Row> rows_;
  size_t variants_ = 0;
};

// Moves a section out of the tree.
ConfigNode Take(ConfigNode& parent, std::string_view key) {
  const auto found = std::ranges::find(parent.children, key, &ConfigNode::key);
  ConfigNode section = std::move(*found);
  parent.children.erase(found);
  return section;
}

void PrintPage() {
  const auto keys_with = [](const std::string& choice) {
    Recipe recipe{.out = "runs/NAME"};
    Fields::Read(ParseOverride(choice), recipe);
    return Fields::Write(recipe);
  };
  Table top, model, moe, data, training;
  ConfigNode optimizer =
      *keys_with("optimizer.type=muon").Find("optimizer");  // It has AdamW's keys too.
  optimizer.children.front().text = OptimizerTypes().front().name;
  std::set<std::string> families;
  for (const auto& task : TaskTypes()) {
    ConfigNode rest = keys_with("task=" + task.name), shape = Take(rest, "model"),
               experts = Take(shape, "moe");
    data.Add(task.name, Take(rest, "data"));
    const std::string family = shape.Find("family")->text;
    if (!families.insert(family).second) continue;
    std::ranges::find(experts.children, "router", &ConfigNode::key)
        ->children.resize(1);  // Its type.
    model.Add(family, shape);
    moe.Add(family, experts);
    *std::ranges::find(rest.children, "optimizer", &ConfigNode::key) = optimizer;
    training.Add(family, {.children = {Take(rest, "train"), Take(rest, "optimizer"),
                                       Take(rest, "checkpoint"), Take(rest, "parallel")}});
    top.Add(family, rest);
  }
  data.Add("ginc", *keys_with("data.type=ginc").Find("data"));
  Table mixers, routers, callbacks;
  for (const auto& type : MixerTypes()) mixers.Add(type.name, type.DefaultKeys());
  for (const auto& type : RouterTypes()) routers.Add(type.name, type.DefaultKeys());
  for (const auto& type : CallbackTypes()) callbacks.Add(type.name, type.DefaultKeys());

  fmt::print("{}", kIntroduction);
  top.Print("The top level");
  model.Print("model", "[An imported model](hugging-face.md) brings its own values.");
  mixers.Print("model.mixers", "[blocks.md](blocks.md) has the formulas.");
  moe.Print("model.moe");
  routers.Print("model.moe.router", "[routers.md](routers.md) has the formulas.");
  data.Print("data",
             "The inputs are [text](data.md), [labelled texts](labelled-texts.md) or "
             "[images](image-files.md).");
  training.Print("Training");
  Table groups;
  groups.Add("", Fields::Write(GroupConfig()));
  groups.Print("optimizer.groups", "[training.md](training.md#groups) has an example.");
  callbacks.Print("callbacks", "[recipes.md](recipes.md#callbacks) says what each type gives.");
}

}  // namespace
}  // namespace starmoe

int main() { starmoe::PrintPage(); }
