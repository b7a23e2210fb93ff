// The rules of docs/architecture.md that no compiler enforces.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

#include "recipes/recipe/config_file.h"
#include "recipes/study/study.h"
#include "routing/geometry/probe_config.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

struct Library {
  std::vector<std::string> folders;  // Each may include those before it.
  std::set<std::string> uses;
};

const std::map<std::string, Library> kLibraries = {
    {"engine",
     {{"base", "config", "backend", "reference", "cpu", "cuda", "tensor", "ops", "comm", "selftest",
       "params", "optim", "io", "hub", "pytorch", "train"},
      {}}},
    {"routing", {{"core", "geometry", "routers"}, {"engine"}}},
    {"layers", {{"blocks", "models", "hf"}, {"engine", "routing"}}},
    {"data",
     {{"core", "parquet", "tokenizers", "tables", "text", "zero_shot", "labelled", "glue",
       "synthetic", "vision"},
      {"engine"}}},
    {"recipes",
     {{"model", "tasks", "probe", "callbacks", "recipe", "runner", "run", "selftest", "bench",
       "study", "report", "routes", "shrink"},
      {"engine", "routing", "layers", "data"}}},
    {"tools", {{"cli", "manual", "python"}, {"engine", "routing", "layers", "data", "recipes"}}},
};

bool MayInclude(const std::string& file, const std::string& header) {
  const std::vector<std::string> from = absl::StrSplit(file, '/'), to = absl::StrSplit(header, '/');
  if (from.size() < 3 || to.size() < 3) return false;
  const bool is_device = to[0] == "engine" && (to[1] == "cpu" || to[1] == "cuda");
  if (is_device && from[1] != to[1] && file != "engine/tensor/device_factory.cc") return false;
  // Only other tasks, and callbacks that belong to a task, may look into a task's folder.
  const bool is_of_a_task = to[0] == "recipes" && to.size() > 3;
  if (is_of_a_task && from[1] != "callbacks" && !(from[1] == "tasks" && from.size() > 3))
    return false;
  if (header == "layers/models/family.h" && from[1] != "models") return false;
  const Library& library = kLibraries.at(from[0]);
  if (from[0] != to[0]) return library.uses.contains(to[0]);
  const auto own = std::ranges::find(library.folders, from[1]);
  return own != library.folders.end() && std::ranges::find(library.folders, to[1]) <= own;
}

TEST(Structure, TheRuleRefusesWhatItShould) {
  EXPECT_TRUE(MayInclude("engine/ops/a.cc", "engine/tensor/b.h"));
  EXPECT_FALSE(MayInclude("engine/tensor/a.cc", "engine/ops/b.h"));
  EXPECT_FALSE(MayInclude("data/text/a.cc", "layers/blocks/b.h"));
  EXPECT_FALSE(MayInclude("layers/blocks/a.cc", "engine/cpu/b.h"));
  EXPECT_FALSE(MayInclude("recipes/run/a.cc", "recipes/tasks/pretrain/b.h"));
  EXPECT_FALSE(MayInclude("recipes/tasks/a.cc", "recipes/tasks/pretrain/b.h"));
  EXPECT_FALSE(MayInclude("layers/hf/a.cc", "layers/models/family.h"));
  EXPECT_FALSE(MayInclude("engine/unlisted/a.cc", "engine/base/b.h"));
}

TEST(Structure, IncludesPointOneWay) {
  const std::set<Path> extensions = {".h", ".cc", ".cu", ".cuh"};
  int includes = 0;
  for (const auto& [top, library] : kLibraries) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(SourceFolder() / top)) {
      if (!extensions.contains(entry.path().extension())) continue;
      const std::string file = entry.path().lexically_relative(SourceFolder()),
                        text = ReadFile(entry.path());
      for (const auto line : absl::StrSplit(text, '\n')) {
        if (!absl::StartsWith(line, "#include \"")) continue;
        const std::vector<std::string> parts = absl::StrSplit(line, '"');
        EXPECT_TRUE(MayInclude(file, parts[1])) << file << " includes " << parts[1];
        ++includes;
      }
    }
  }
  EXPECT_GT(includes, 100);
}

TEST(Structure, EveryProbeSettingIsInTheManual) {
  const std::string page = ReadFile(SourceFolder() / "docs/probes.md");
  const ConfigNode settings = Fields::Write(geometry::ProbeConfig());
  for (const ConfigNode& setting : settings.children) {
    EXPECT_TRUE(absl::StrContains(page, "`" + setting.key + "`")) << setting.key;
  }
}

TEST(Structure, TheGuidesShowTheirExamplesAsTheyAre) {
  for (const auto& [guide, example] :
       {std::pair("docs/guides/write-a-router.md", "routing/routers/hash.cc"),
        {"docs/guides/write-a-callback.md", "recipes/callbacks/busiest_expert.cc"}}) {
    const std::string source = ReadFile(SourceFolder() / example);
    EXPECT_THAT(ReadFile(SourceFolder() / guide),
                testing::HasSubstr(source.substr(source.find("#include"))));
  }
}

TEST(Structure, EveryBundledStudyLoads) {
  for (const std::string& name : BundledNames(kStudies)) {
    EXPECT_NO_THROW(LoadStudy(name, {"model.init_from="})) << name;  // Some name a hub model.
  }
  EXPECT_EQ(LoadStudy("glue", {"model.init_from="}).cells(), 5 * 5 * 3 * 3);
  EXPECT_EQ(LoadStudy("ginc", {}).arms.size(), 3 * 4 * 3);
  EXPECT_EQ(LoadStudy("ginc_small", {}).arms.back().recipe.model.width, 64);
}

}  // namespace
}  // namespace starmoe
