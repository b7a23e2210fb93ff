#include "recipes/run/run_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "engine/io/metrics_log.h"
#include "layers/hf/hf_folder.h"
#include "layers/models/model_config.h"
#include "recipes/probe/probe_files.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kLockFile = ".lock";

// The data's paths may change, since its tokens are compared instead.
bool DefinesRun(const std::string& key) {
  return (key.starts_with("model.") && key != "model.init_from") || key == "task" ||
         key == "seed" || key == "data.seq_len" || key == "data.shuffle" || key == "data.task";
}

std::vector<std::string> WithTokenizerFiles(std::vector<std::string> names) {
  names.insert(names.begin(), TokenizerFileNames().begin(), TokenizerFileNames().end());
  return names;
}

}  // namespace

CheckpointHistory CheckpointsOf(const Path& run) { return CheckpointHistory(run / kCheckpoints); }

void SaveRecipe(const Path& folder, const ConfigNode& recipe, const Tokenizer* tokenizer) {
  WriteFileAtomically(folder / kRecipeFile, EmitYaml(recipe));
  if (tokenizer != nullptr) tokenizer->Save(folder);
}

ConfigNode ReadSavedRecipe(const Path& folder) { return ReadYaml(folder / kRecipeFile); }

bool OwnCopyServes(const Path& run, const std::string& key, const std::string& location) {
  if (!HfFolder::IsOnHub(location)) return !fs::exists(location);
  if (!fs::exists(run / kRecipeFile)) return false;
  const ConfigNode saved = ReadSavedRecipe(run);
  return saved.Find(key) != nullptr && saved.Find(key)->text == location;
}

RunFolder::RunFolder(Path path, bool writes_probes) : path_(std::move(path)) {
  if (!fs::exists(path_)) return;
  if (!fs::is_directory(path_)) Reject("out: {} is not a folder", path_.string());
  const bool is_run = fs::exists(path_ / kLockFile) ||
                      (fs::exists(path_ / kRecipeFile) && ReadSavedRecipe(path_).Find("version"));
  if (is_run) {
    Lock();
    return;
  }
  std::vector<std::string> names = WithTokenizerFiles({kRecipeFile, kCheckpoints, kMetricsFile});
  if (writes_probes) names.emplace_back(kProbesFolder);
  for (const std::string& name : names) {
    if (!fs::exists(path_ / name)) continue;
    Reject("out: {} is not a run folder, and a run would overwrite its {}; choose another",
           path_.string(), name);
  }
}

void RunFolder::Create() {
  CreateFolder(path_);
  if (!lock_) Lock();
  // Now, and not at the first save, which may be hours away.
  for (const Path& folder : {path_, path_ / kCheckpoints}) {
    if (access(folder.c_str(), W_OK) != 0 && errno != ENOENT) {
      Reject("out: cannot write to {}: {}", folder.string(), std::strerror(errno));
    }
  }
}

void RunFolder::SetAsideOtherRun(const ConfigNode& recipe) const {
  if (!fs::exists(path_ / kRecipeFile) || Differences(ReadSavedRecipe(path_), recipe).empty())
    return;
  Path aside;
  for (int i = 1; aside.empty() || fs::exists(aside); ++i)
    aside = path_ / fmt::format("earlier-{}", i);
  CreateFolder(aside);
  for (const std::string& name :
       WithTokenizerFiles({kMetricsFile, kProbesFolder, kReportFile, kRecipeFile})) {
    if (fs::exists(path_ / name)) Publish(path_ / name, aside / name);
  }
  Inform("{} had another recipe but no checkpoint; its files are now in {}", path_.string(),
         aside.string());
}

void RunFolder::Lock() {
  if (lock_.emplace(path_ / kLockFile, OutputFile::Mode::kAppend).TryLock()) return;
  Reject("another process is training in {}", path_.string());
}

void CheckSameRun(const Checkpoint& checkpoint, const ConfigNode& recipe) {
  // Model keys that are newer than the run had their defaults.
  ConfigNode saved = ReadSavedRecipe(checkpoint.folder());
  if (const ConfigNode* section = saved.Find("model")) {
    ModelConfig model;
    Fields::Read(*section, model, "model");
    Merge(saved, Nest("model", Fields::Write(model)));
  }
  const auto has = [&](const char* key, const char* value) {
    return saved.Find(key) != nullptr && saved.Find(key)->text == value;
  };
  const bool by_epochs = saved.Find("train.epochs") != nullptr && !has("train.epochs", "0");
  std::string refused, allowed;
  for (const auto& [key, before, after] : Differences(saved, recipe)) {
    // The steps already taken would count for another number of epochs.
    const bool defines_run = DefinesRun(key) || (by_epochs && key == "train.batch_size");
    (defines_run ? refused : allowed) += fmt::format("\n  {}: {} -> {}", key, before, after);
    if (key.starts_with("data.valid") && has("checkpoint.select", "best")) {
      Warn("{} has changed, but the best score so far is still the one to beat", key);
    }
  }
  if (!refused.empty()) {
    Reject("{} belongs to another run; set out=FOLDER to start a new one. What differs:{}",
           checkpoint.folder().string(), refused);
  }
  if (!allowed.empty()) Inform("changed since the checkpoint:{}", allowed);
}

}  // namespace starmoe
