#include "recipes/run/recipe.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "recipes/run/config_file.h"
#include "recipes/run/installation.h"
#include "recipes/run/run_folder.h"
#include "recipes/run/starting_point.h"

namespace starmoe {
namespace {

constexpr int64_t kUsualTextLength = 128;

}  // namespace

void Recipe::Describe(Fields& f) {
  f.Add("version", version, "Of the program that resolved this recipe.");
  // Each family has one task, so either key gives the other.
  const std::vector<std::string> tasks = {"pretrain", "text_classification",
                                          "image_classification"};
  f.Choice("task", model.family, tasks, "What to learn. Default: that of model.family.");
  const Family asked = model.family;
  f.Add("out", out, "The run folder. Default: runs/ and the recipe's name.").AsPath();
  f.Require(!out.empty(), "out", "must name a folder");
  f.Add("seed", seed, "Of the initial weights and the order of samples.");
  device.Describe(f);
  f.Section("model", model);
  if (f.Gives("task") && model.family != asked)
    f.RejectKey("task", fmt::format("must be {} for this model.family",
                                    tasks[static_cast<size_t>(model.family)]));
  if (f.reading() && model.IsEncoder()) {
    const bool is_bert = model.family == Family::kBert;
    data.type = is_bert ? DataConfig::Type::kTexts : DataConfig::Type::kImages;
    data.seq_len = is_bert ? std::min(kUsualTextLength, model.context) : model.context;
  }
  f.Section("data", data);
  f.Section("train", train);
  f.Section("optimizer", optimizer);
  f.Section("parallel", parallel);
  f.Section("checkpoint", checkpoint);
  f.Sections("callbacks", callbacks, "Each is a section with a type.");

  for (const CallbackChoice& callback : callbacks) {
    const Family suited = callback->OnlyFor().value_or(model.family);
    f.Require(suited == model.family, "callbacks", "has {}, which is only for the task {}",
              callback.type(), tasks[static_cast<size_t>(suited)]);
  }
  f.Require(!model.IsEncoder() || data.seq_len <= model.context, "data.seq_len",
            "({}) cannot exceed model.context ({})", data.seq_len, model.context);
  if (data.IsGinc()) {
    if (model.vocab_size == 0) model.vocab_size = data.ginc.symbols;
    f.Require(model.vocab_size >= data.ginc.symbols, "model.vocab_size",
              "({}) must cover data.symbols ({})", model.vocab_size, data.ginc.symbols);
  }

  // Routed rows are numbered in 32 bits.
  const int64_t tokens = train.micro_batch_size * data.seq_len;
  f.Require(tokens * model.moe.experts <= std::numeric_limits<int32_t>::max() && tokens <= 1 << 26,
            "train.micro_batch_size", "gives {} tokens in one pass, more than any memory holds",
            tokens);
}

bool Recipe::WritesProbes() const {
  return std::ranges::count(callbacks, "probes", &CallbackChoice::type) > 0;
}

RecipeLayers ReadRecipeLayers(const std::string& name, const std::vector<std::string>& overrides) {
  const Path path = FindConfigFile(kRecipes, name);
  RecipeLayers layers{ReadConfigFile(kRecipes, path), "runs" / path.stem()};
  for (const std::string& argument : overrides) Merge(layers.keys, ParseOverride(argument));
  const Path beside = std::filesystem::absolute(path).parent_path();
  const ConfigNode* out = layers.keys.Find("out");
  if (CheckpointsOf(beside).HasAny() && out != nullptr &&
      !std::filesystem::exists(ExpandHome(out->text))) {
    Warn("{} lies in a run folder, but its `out` is {}; to continue that run, add out={}",
         path.string(), out->text, beside.string());
  }
  return layers;
}

Recipe LoadRecipe(const std::string& name, const std::vector<std::string>& overrides,
                  DownloadWeights download) {
  auto [keys, default_out] = ReadRecipeLayers(name, overrides);
  return ResolveRecipe(std::move(keys), default_out, download);
}

std::shared_ptr<const ModelSource> OpenParent(const ConfigNode& recipe, DownloadWeights download) {
  const ConfigNode* node = recipe.Find("model.init_from");
  std::string location;
  if (node != nullptr) Decode(*node, "model.init_from", location);
  if (location.empty()) return nullptr;
  try {
    return std::make_shared<ModelSource>(ExpandHome(location), download);
  } catch (const Error& error) {
    Fail(error.code(), "{}: model.init_from: {}", node->origin, error.what());
  }
}

Recipe ResolveRecipe(ConfigNode node, const Path& default_out, DownloadWeights download) {
  Recipe recipe;
  recipe.out = default_out;
  recipe.source = OpenParent(node, download);
  if (recipe.source) {
    ConfigNode under = Nest("model", InheritedModel(*recipe.source, node.Find("model")));
    under.origin = node.origin;
    Merge(under, std::move(node));
    node = std::move(under);
  }
  Fields::Read(node, recipe);
  recipe.version = Version();
  if (recipe.source) {
    CheckCanStartFrom(*recipe.source, recipe.model, *node.Find("model"));
    recipe.source->CheckLength(recipe.data.seq_len);
  }
  for (const CallbackChoice& callback : recipe.callbacks)
    callback->Check(recipe.model, recipe.data.seq_len);
  recipe.optimizer.Advise();
  recipe.model.moe.router->Advise(recipe.model.moe);
  if (!recipe.model.moe.IsCausal()) {
    Warn("this router evaluates non-causally: routes see later tokens, which flatters valid_loss");
  }
  return recipe;
}

}  // namespace starmoe
