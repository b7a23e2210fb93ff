#include "recipes/run/resume.h"

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "recipes/run/branch.h"
#include "recipes/run/run_folder.h"

namespace starmoe {
namespace {

// `described` is the same section as Fields::Write gives it, with each key's meaning.
void EraseKeysOfOneInvocation(ConfigNode& saved, const ConfigNode& described) {
  std::erase_if(saved.children, [&](const ConfigNode& child) {
    return described.MeaningOf(child.key).impact == Impact::kInvocation;
  });
  for (ConfigNode& child : saved.children) {
    if (const ConfigNode* section = described.Find(child.key))
      EraseKeysOfOneInvocation(child, *section);
  }
}

// A key whose value was derived from another goes on following that one.
ConfigNode InheritedKeys(const Checkpoint& checkpoint, const ConfigNode& given) {
  ConfigNode saved = ReadSavedRecipe(checkpoint.folder());
  const auto number = [&](const char* key) { return ValueAt(saved, key, 0.0); };
  ConfigNode merged = saved;
  Merge(merged, given);
  const auto changes = [&](const char* key) {
    return merged.Find(key) == nullptr || ValueAt(merged, key, 0.0) != number(key);
  };
  if (changes("optimizer.lr") && number("optimizer.min_lr") == number("optimizer.lr") / 10) {
    EraseKey(saved, "optimizer.min_lr");
  }
  if (changes("train.epochs")) EraseKey(saved, "train.steps");
  // A run that took each batch in one pass goes on doing so, on any number of ranks.
  if (static_cast<double>(checkpoint.CounterOr(kSamplesPerPassCounter, 0)) ==
      number("train.batch_size")) {
    EraseKey(saved, "train.micro_batch_size");
  }
  Recipe defaults{.out = "unused"};
  Fields::Read(Nest("task", Encode(ValueAt(saved, "task", defaults.data.name()))), defaults);
  EraseKeysOfOneInvocation(saved, Fields::Write(defaults));
  return saved;
}

// A value may be a list of thousands of labels or files.
std::string Abridged(const std::string& value) {
  const size_t end = CharacterStart(value, std::min<size_t>(value.size(), 200));
  return value.substr(0, end) + (end < value.size() ? "..." : "");
}

std::vector<std::string> HeldOutFileNames(const ConfigNode& recipe) {
  auto names = ValueAt<std::vector<std::string>>(recipe, kValidInput, {});
  for (std::string& name : names) name = Path(name).filename();
  return names;
}

bool IsSamePlace(const Path& one, const Path& other) {
  std::error_code ignored;
  return one == other || std::filesystem::equivalent(one, other, ignored);
}

}  // namespace

Recipe LoadRecipeToTrain(const std::string& name, const std::vector<std::string>& overrides,
                         DownloadWeights download) {
  std::string out;
  std::optional<Checkpoint> checkpoint;
  bool is_new_branch = false;
  const auto find_run = [&](const RecipeLayers& layers) -> std::optional<int64_t> {
    out = ExpandHome(ValueAt(layers.keys, "out", layers.default_out.string()));
    checkpoint = CheckpointsOf(out).NewestWithIntact(kRecipeFile);
    is_new_branch = !checkpoint;
    if (!checkpoint)
      checkpoint = PeekAtBranchPoint(ExpandHome(ValueAt<std::string>(layers.keys, kBranchInput)));
    if (!checkpoint) return {};
    return EditionOfSaved(ReadSavedRecipe(checkpoint->folder()));
  };
  auto [given, default_out] = ReadRecipeLayers(name, overrides, find_run);
  if (!checkpoint) return ResolveRecipe(std::move(given), default_out, download);

  // The checkpoint has the weights and the shape. A given init_from is only checked for changes.
  const std::string parent = ExpandHome(ValueAt<std::string>(given, kParentInput, ""));
  std::shared_ptr<const StoredModel> stored;
  if (!IsSamePlace(parent, out) && !CanUseSavedCopy(checkpoint->folder(), kParentInput, parent)) {
    stored = OpenParent(given, download);
  }
  ConfigNode node = InheritedKeys(*checkpoint, given);
  if (is_new_branch) {
    EraseKey(node, "perturbation");
    // Other data may have epochs of another length.
    if (ValueAt<int64_t>(node, "train.epochs") > 0) EraseKey(node, "train.steps");
  }
  const auto first_parent = ValueAt<std::string>(node, kParentInput, "");
  Merge(node, std::move(given));
  EraseKey(node, kParentInput);
  try {
    Recipe recipe = ResolveRecipe(std::move(node), default_out);
    recipe.model.init_from = stored ? parent : first_parent;
    recipe.parent = stored;
    return recipe;
  } catch (const Error& error) {
    if (is_new_branch)
      Fail(error.code(), "{}\nthe saved keys of train.branch_from fill in any that you omit",
           error.what());
    Fail(error.code(),
         "{}\n{} has a run, whose saved keys fill in any that you omit; set out=FOLDER to start a "
         "new one",
         error.what(), out);
  }
}

std::unique_ptr<Tokenizer> ChooseTokenizer(const Recipe& recipe,
                                           const std::optional<Checkpoint>& checkpoint) {
  if (recipe.data->UsesTokenizer() == TaskConfig::TokenizerUse::kNone) return nullptr;
  const std::string& named = recipe.data->tokenizer;
  if (checkpoint && HasTokenizer(checkpoint->folder())) {
    std::unique_ptr<Tokenizer> own = LoadTokenizer(checkpoint->folder());
    if (CanUseSavedCopy(checkpoint->folder(), kTokenizerInput, named) ||
        IdentityOf(*OpenTokenizer(named), named).vocabulary == IdentityOf(*own, named).vocabulary) {
      return own;
    }
    Reject(
        "data.tokenizer ({}) is not the one that {} was trained with; set out=FOLDER to start a "
        "new run",
        named, checkpoint->folder().string());
  }
  std::unique_ptr<Tokenizer> tokenizer = recipe.data->GivenTokenizer(recipe.parent.get());
  if (recipe.parent && !named.empty()) recipe.parent->CheckTokenizer(*tokenizer, named);
  return tokenizer;
}

std::string CheckSameRun(const Checkpoint& checkpoint, const ConfigNode& recipe) {
  const ConfigNode saved = ReadCompletedRecipe(checkpoint.folder());
  // With train.epochs, another batch size would change how many epochs are already done.
  const bool by_epochs = ValueAt<int64_t>(saved, "train.epochs", 0) > 0;
  // Without fingerprints, only the keys tell whether the best score is still the one to beat.
  const bool held_out_by_name =
      !checkpoint.HasFile(kInputsFile) && checkpoint.CounterOr(kBestStepCounter, 0) > 0;
  std::string refused, allowed;
  for (const auto& [key, before, after] : Differences(saved, recipe)) {
    if (key == kBranchInput && IsSamePlace(before, after)) continue;
    const bool defines_run =
        recipe.MeaningOf(key).impact >= Impact::kRun || (by_epochs && key == "train.batch_size") ||
        (held_out_by_name && key.starts_with("data.valid") &&
         (key != kValidInput || HeldOutFileNames(saved) != HeldOutFileNames(recipe)));
    (defines_run ? refused : allowed) +=
        fmt::format("\n  {}: {} -> {}", key, Abridged(before), Abridged(after));
  }
  if (refused.empty()) return allowed;
  Reject("{} belongs to another run; set out=FOLDER to start a new one. What differs:{}",
         checkpoint.folder().string(), refused);
}

RunInputs CheckSameInputs(const Checkpoint& checkpoint, const Recipe& recipe, RunInputs inputs) {
  RunInputs recorded = ReadInputs(checkpoint.folder());
  std::string differences = InputDifferences(recorded, inputs);
  if (recipe.parent && !recorded.contains(kParentInput)) {
    const auto first = ValueAt<std::string>(ReadSavedRecipe(checkpoint.folder()), kParentInput, "");
    if (!IsSamePlace(first, recipe.model.init_from)) {
      differences += fmt::format("\n  {}: {} -> {}", kParentInput, first.empty() ? "none" : first,
                                 recipe.model.init_from);
    }
    inputs.erase(kParentInput);  // What it held when the run began is unknown.
  }
  if (!differences.empty()) {
    Reject("{} was made from other inputs; restore them{}, or set out=FOLDER to start anew:{}",
           checkpoint.folder().string(),
           differences.find(kParentInput) == std::string::npos
               ? ""
               : " (outside a study, an empty `model.init_from=` also resumes it)",
           differences);
  }
  inputs.merge(recorded);
  return inputs;
}

bool BestScoreIsStale(const Checkpoint& checkpoint, const Recipe& recipe) {
  return !checkpoint.HasFile(kInputsFile) && !recipe.model.labels.empty() &&
         recipe.data->valid_samples > 0;
}

int64_t LastProtectedStep(const Checkpoint& checkpoint, const Recipe& recipe) {
  const CheckpointConfig& config = recipe.checkpoint;
  const auto keep = ValueAt<int64_t>(ReadSavedRecipe(checkpoint.folder()), "checkpoint.keep", 0);
  const bool keeps_fewer = config.keep != 0 && (keep == 0 || config.keep < keep);
  const bool drops_best =
      checkpoint.CounterOr(kBestStepCounter, 0) > 0 &&
      (config.select != CheckpointConfig::Select::kBest || BestScoreIsStale(checkpoint, recipe));
  return keeps_fewer || drops_best ? checkpoint.Counter("step")
                                   : checkpoint.CounterOr(kKeptUntilCounter, 0);
}

}  // namespace starmoe
