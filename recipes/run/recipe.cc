#include "recipes/run/recipe.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/error.h"
#include "engine/config/yaml.h"
#include "recipes/run/installation.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

// `context` opens the message if there is no such recipe.
Path FindRecipe(const std::string& name, const Path& beside, const std::string& context) {
  for (const Path& path : {beside / name, ShareFolder() / "recipes" / (name + ".yaml")}) {
    if (fs::exists(path) && !fs::is_directory(path)) return path;
  }
  const std::vector<std::string> bundled = BundledRecipes();
  Reject("{}'{}' is neither a file nor a bundled recipe{}", context, name,
         bundled.empty() ? "" : "; of those, " + Suggest(name, bundled));
}

ConfigNode ReadWithParents(const Path& path, int depth) {
  constexpr int kMostParents = 16;
  ConfigNode node = ParseYaml(ReadFile(path), path);
  ConfigNode merged;
  if (const ConfigNode* extends = node.Find("extends")) {
    if (depth == kMostParents) Reject("{}: recipes extend each other in a circle", extends->origin);
    std::string parent;
    Decode(*extends, "extends", parent);
    merged =
        ReadWithParents(FindRecipe(parent, path.parent_path(), extends->origin + ": "), depth + 1);
  }
  // Keys that start with x- only hold anchors.
  std::erase_if(node.children, [](const ConfigNode& child) {
    return child.key == "extends" || child.key.starts_with("x-");
  });
  Merge(merged, std::move(node));
  return merged;
}

std::shared_ptr<const ModelSource> OpenSource(const ConfigNode& recipe) {
  const ConfigNode* node = recipe.Find("model.init_from");
  std::string location;
  if (node != nullptr) Decode(*node, "model.init_from", location);
  if (location.empty()) return nullptr;
  try {
    return std::make_shared<ModelSource>(location);
  } catch (const Error& error) {
    Fail(error.code(), "{}: model.init_from: {}", node->origin, error.what());
  }
}

}  // namespace

void DataConfig::Describe(Fields& f) {
  f.Add("train", train, "Text files, Megatron prefixes, or globs of either.");
  f.Add("valid", valid, "Held-out data, given in the same way.");
  f.Add("valid_samples", valid_samples, "Evaluate on the first so many; 0 for all.").AtLeast(0);
  f.Add("tokenizer", tokenizer, "A SentencePiece model. Default: init_from's, or one is trained.");
  f.Add("seq_len", seq_len, "Tokens in a sequence.").Between(1, 1 << 20);
  f.Add("shuffle", shuffle, "Draw samples in a new random order each epoch.");
  f.Add("cache", cache, "The folder for tokenized text. Default: ~/.cache/starmoe/tokens.");
}

void ParallelConfig::Describe(Fields& f) {
  f.Add("expert_ranks", expert_ranks, "Ranks that share one set of experts.");
  f.Require(expert_ranks == 1, "expert_ranks", "must be 1: this release trains on one device");
}

void Recipe::Describe(Fields& f) {
  f.Add("version", version, "Of the program that resolved this recipe.");
  f.Choice("task", task, {"pretrain"}, "What to learn.");
  f.Add("out", out, "The run folder. Default: runs/ and the recipe's name.");
  f.Require(!out.empty(), "out", "must name a folder");
  f.Add("seed", seed, "Of the initial weights and the order of samples.");
  device.Describe(f);
  f.Section("model", model);
  f.Section("data", data);
  f.Section("train", train);
  f.Section("optimizer", optimizer);
  f.Section("parallel", parallel);
  f.Section("checkpoint", checkpoint);
  f.Sections("callbacks", callbacks, "Each is a section with a type.");

  // Routed rows are numbered in 32 bits.
  const int64_t tokens = train.micro_batch_size * data.seq_len;
  f.Require(tokens * model.moe.top_k <= std::numeric_limits<int32_t>::max() && tokens <= 1 << 26,
            "train.micro_batch_size", "gives {} tokens in one pass, more than any memory holds",
            tokens);
}

Recipe LoadRecipe(const std::string& name, const std::vector<std::string>& overrides) {
  const Path path = FindRecipe(name, "", "");
  ConfigNode node = ReadWithParents(path, 0);
  for (const std::string& argument : overrides) Merge(node, ParseOverride(argument));

  Recipe recipe;
  recipe.out = "runs" / path.stem();
  recipe.source = OpenSource(node);
  if (recipe.source) {
    ConfigNode under = Nest("model", recipe.source->model());
    under.origin = node.origin;
    Merge(under, std::move(node));
    node = std::move(under);
  }
  Fields::Read(node, recipe);
  recipe.version = Version();
  if (recipe.source) recipe.source->CheckLength(recipe.data.seq_len);
  recipe.model.moe.router->Advise(recipe.model.moe.top_k);
  return recipe;
}

std::vector<std::string> BundledRecipes() {
  std::vector<std::string> names;
  std::error_code none_installed;
  for (const auto& entry : fs::directory_iterator(ShareFolder() / "recipes", none_installed)) {
    names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace starmoe
