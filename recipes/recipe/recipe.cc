#include "recipes/recipe/recipe.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "recipes/model/installation.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/model/starting_point.h"

namespace starmoe {
namespace {

// The task and the model decide each other's default, so whichever the recipe gives comes first.
void DescribeTaskAndModel(Recipe& recipe, Fields& f) {
  std::vector<std::string> tasks;
  for (const auto& type : TaskTypes()) tasks.push_back(type.name);
  std::string task = recipe.data.name();
  f.Choice("task", task, tasks, "What to learn. Default: the first that suits the model.")
      .Affects(Impact::kRun);
  if (f.Gives("task")) {
    recipe.model.PreferFamily(
        [&](const ModelConfig& model) { return TaskChoice(task)->Suits(model); });
  }
  f.Section("model", recipe.model).Affects(Impact::kRun);
  if (!f.reading()) return;
  const std::vector<std::string> suiting = TaskChoice::Suiting(recipe.model);
  if (f.Gives("task") && std::ranges::count(suiting, task) == 0) {
    f.RejectKey("task", fmt::format("must be {} for this model{}", fmt::join(suiting, " or "),
                                    recipe.model.labels.empty() ? "" : ", which has model.labels"));
  }
  recipe.data = TaskChoice(f.Gives("task") ? task : suiting.front());
  recipe.data->SetDefaults(recipe.model);
}

// Opening a parent may mean a download, so the sections that need no parent are checked before it.
void CheckWithoutParent(ConfigNode node) {
  std::erase_if(node.children, [](const ConfigNode& child) {
    return child.key == "model" || child.key == "data" || child.key == "callbacks";
  });
  Recipe unused{.out = "unused"};
  Fields::Read(node, unused);
}

}  // namespace

void Recipe::Describe(Fields& f) {
  f.Add("version", version, "The version of the program that resolved this recipe.")
      .Affects(Impact::kRecords);
  f.Add("edition", edition,
        "The edition of the bundled recipes and the defaults. A run or a study keeps the one that "
        "it began with.")
      .Between(1, kEdition)
      .Affects(Impact::kRecords);
  model.prefers_stable_init = edition > 1;
  f.Add("out", out, "The run folder. Default: runs/ and the recipe's name.")
      .AsPath()
      .Affects(Impact::kInvocation);
  f.Require(!out.empty(), "out", "must name a folder");
  f.Add("seed", seed, "The seed of the initial weights and the order of samples.")
      .Affects(Impact::kRun);
  f.Add("perturbation", perturbation,
        "Relative noise on the initial weights, as a study's twins have.")
      .Between(0, 1)
      .Affects(Impact::kRun);
  device.Describe(f);
  DescribeTaskAndModel(*this, f);
  f.Section("data", data).Affects(Impact::kRecords);
  f.Section("train", train).Affects(Impact::kResult);
  f.Section("optimizer", optimizer).Affects(Impact::kResult);
  f.Section("parallel", parallel).Affects(Impact::kInvocation);
  f.Section("checkpoint", checkpoint).Affects(Impact::kRecords);
  f.Sections("callbacks", callbacks, "The callbacks, as sections with a type.")
      .Affects(Impact::kResult);
  for (const CallbackChoice& callback : callbacks) {
    const std::string task = callback->OnlyForTask();
    f.Require(task.empty() || task == data.name(), "callbacks",
              "has {}, which is only for the task {}", callback.type(), task);
  }
  f.Require(data->seq_len <= model.LongestSequence(), "data.seq_len",
            "({}) cannot exceed model.context ({})", data->seq_len, model.context);
  data->Check(model, f);
  // Routed rows are numbered in 32 bits.
  const int64_t tokens = train.micro_batch_size * data->seq_len;
  f.Require(tokens * model.moe.experts <= std::numeric_limits<int32_t>::max() && tokens <= 1 << 26,
            "train.micro_batch_size", "gives {} tokens in one pass, more than any memory holds",
            tokens);
}

int64_t Recipe::KnownVocabSize() const {
  if (model.vocab_size > 0) return model.vocab_size;
  if (!data->tokenizer.empty() && !std::filesystem::exists(data->tokenizer)) {
    Warn("data.tokenizer ({}) is not here", data->tokenizer);
    return 0;
  }
  const auto tokenizer = data->GivenTokenizer(parent.get());
  return tokenizer ? tokenizer->vocab_size() : 0;
}

TaskData Recipe::RandomData() const {
  Recipe sized = *this;
  sized.model.vocab_size = KnownVocabSize();
  if (sized.model.vocab_size == 0) sized.model.vocab_size = kDefaultVocabSize;
  return data->RandomData(sized.Context());
}

Recipe Recipe::SettledBy(const TaskData& opened) const {
  Recipe settled = *this;
  settled.model.vocab_size = opened.vocab_size;
  settled.model.labels = opened.labels;
  settled.train.FitTo(opened.samples);
  return settled;
}

bool Recipe::WritesProbes() const {
  return std::ranges::count(callbacks, "probes", &CallbackChoice::type) > 0;
}

RecipeLayers ReadRecipeLayers(const std::string& name, const std::vector<std::string>& overrides,
                              const EditionOf& edition_of) {
  const ConfigFile file(kRecipes, name);
  const Path& path = file.path();
  const auto read = [&](int64_t edition) {
    RecipeLayers layers{file.Keys(edition), "runs" / path.stem()};
    for (const std::string& argument : overrides) Merge(layers.keys, ParseOverride(argument));
    return layers;
  };
  RecipeLayers layers = read(kEdition);
  const auto edition =
      ValueAt(layers.keys, "edition", edition_of ? edition_of(layers) : std::nullopt);
  if (edition && *edition != kEdition) {
    layers = read(*edition);
    if (layers.keys.Find("edition") == nullptr)
      Merge(layers.keys, Nest("edition", Encode(edition)));
  }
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

ConfigNode ReadCompletedRecipe(const Path& folder) {
  ConfigNode saved = ReadSavedRecipe(folder);
  Recipe recipe{.edition = EditionOfSaved(saved)};
  try {
    Fields::Read(saved, recipe);
  } catch (const Error&) {
    return saved;
  }
  return Fields::Write(recipe);
}

std::shared_ptr<const StoredModel> OpenParent(const ConfigNode& recipe, DownloadWeights download) {
  const auto location = ValueAt<std::string>(recipe, "model.init_from");
  if (location.empty()) return nullptr;
  if (HfFolder::IsOnHub(location)) CheckWithoutParent(recipe);
  try {
    return std::make_shared<StoredModel>(ExpandHome(location), download);
  } catch (const Error& error) {
    Fail(error.code(), "{}: model.init_from: {}", recipe.Find("model.init_from")->origin,
         error.what());
  }
}

Recipe ResolveRecipe(ConfigNode node, const Path& default_out, DownloadWeights download) {
  Recipe recipe;
  recipe.out = default_out;
  recipe.parent = OpenParent(node, download);
  if (recipe.parent) {
    ConfigNode under = Nest("model", InheritedModel(*recipe.parent, node.Find("model")));
    under.origin = node.origin;
    Merge(under, std::move(node));
    node = std::move(under);
  }
  Fields::Read(node, recipe);
  recipe.version = Version();
  if (recipe.parent) CheckCanStartFrom(*recipe.parent, recipe.model, *node.Find("model"));
  if (const std::string why = recipe.model.WhyUntrainable(); !why.empty()) Reject("{}", why);
  for (const CallbackChoice& callback : recipe.callbacks)
    callback->Check(recipe.model, recipe.data->seq_len);
  recipe.optimizer.Advise();
  RoutingConfig sparsest = recipe.model.moe;
  for (const int64_t k : recipe.model.moe.top_k_by_layer)
    sparsest.top_k = std::min(sparsest.top_k, k);
  recipe.model.moe.router->Advise(sparsest);
  if (!recipe.model.moe.ClaimsCausality()) {
    Warn("this router evaluates non-causally: routes see later tokens, which flatters valid_loss");
  }
  return recipe;
}

}  // namespace starmoe
