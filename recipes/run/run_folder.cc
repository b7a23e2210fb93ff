#include "recipes/run/run_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/tokenizer.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "engine/io/metrics_log.h"
#include "recipes/model/run_inputs.h"
#include "recipes/probe/probe_files.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kResumes = "resumes";
constexpr const char* kLockFile = ".lock";

// Creates the first of STEM1, STEM2, ... that does not exist.
Path NewNumberedFolder(const Path& stem) {
  for (int number = 1;; ++number) {
    Path folder = fmt::format("{}{}", stem.string(), number);
    if (fs::exists(folder)) continue;
    CreateFolder(folder);
    return folder;
  }
}

std::vector<std::string> WithTokenizerFiles(std::vector<std::string> names) {
  names.insert(names.begin(), TokenizerFileNames().begin(), TokenizerFileNames().end());
  return names;
}

}  // namespace

bool CanUseSavedCopy(const Path& run, const std::string& key, const std::string& location) {
  if (location.empty()) return true;
  if (fs::exists(location) || !fs::exists(run / kRecipeFile)) return false;
  const ConfigNode saved = ReadSavedRecipe(run);
  return saved.Find(key) != nullptr && saved.Find(key)->text == location;
}

bool CheckOutFolder(const Path& out, bool writes_probes) {
  if (!fs::exists(out)) return false;
  if (!fs::is_directory(out)) Reject("out: {} is not a folder", out.string());
  if (fs::exists(out / kLockFile) ||
      (fs::exists(out / kRecipeFile) && ReadSavedRecipe(out).Find("version"))) {
    return true;
  }
  std::vector<std::string> names =
      WithTokenizerFiles({kRecipeFile, kInputsFile, kCheckpointsFolder, kMetricsFile});
  if (writes_probes) names.emplace_back(kProbesFolder);
  for (const std::string& name : names) {
    if (!fs::exists(out / name)) continue;
    Reject("out: {} is not a run folder, and a run would overwrite its {}; choose another",
           out.string(), name);
  }
  return false;
}

RunFolder::RunFolder(Path path, bool writes_probes) : path_(std::move(path)) {
  if (CheckOutFolder(path_, writes_probes)) Lock();
}

void RunFolder::Create() {
  CreateFolder(path_);
  if (!lock_) Lock();
  // Now, and not at the first save, which may be hours away.
  for (const Path& folder : {path_, path_ / kCheckpointsFolder}) {
    if (access(folder.c_str(), W_OK) != 0 && errno != ENOENT) {
      Reject("out: cannot write to {}: {}", folder.string(), std::strerror(errno));
    }
  }
}

void RunFolder::SetAsideEarlierRun(const ConfigNode& recipe) const {
  if (!fs::exists(path_ / kRecipeFile)) return;
  const bool has_metrics = fs::exists(path_ / kMetricsFile) && !fs::is_empty(path_ / kMetricsFile);
  if (!has_metrics && Differences(ReadSavedRecipe(path_), recipe).empty()) return;
  const Path aside = NewNumberedFolder(path_ / "earlier-");
  for (const std::string& name :
       WithTokenizerFiles({kMetricsFile, kProbesFolder, kChurnFolder, kReportFile, kResumes,
                           kInputsFile, kRecipeFile})) {
    if (fs::exists(path_ / name)) Publish(path_ / name, aside / name);
  }
  Inform("{} had a run's records but no checkpoint; they are now in {}", path_.string(),
         aside.string());
}

void RunFolder::SetAsideReplacedRecords(const ConfigNode& recipe, int64_t step) const {
  std::string lines;
  std::vector<int64_t> probed;
  VisitLoggedSteps(path_, [&](int64_t logged, const Metrics& metrics) {
    if (logged <= step) return;
    lines += MetricsLine(logged, metrics);
    if (fs::exists(ProbesOfStep(path_, logged))) probed.push_back(logged);
  });
  const std::string earlier = fs::exists(path_ / kRecipeFile) ? ReadFile(path_ / kRecipeFile) : "";
  if (lines.empty() && (earlier.empty() || earlier == EmitYaml(recipe))) return;
  const Path aside = NewNumberedFolder(path_ / kResumes / "");
  WriteFileAtomically(aside / kRecipeFile, earlier);
  if (!lines.empty()) WriteFileAtomically(aside / kMetricsFile, lines);
  for (const int64_t later : probed) {
    CreateFolder(aside / kProbesFolder);
    Publish(ProbesOfStep(path_, later), ProbesOfStep(aside, later));
  }
}

void RunFolder::Lock() {
  if (lock_.emplace(path_ / kLockFile, OutputFile::Mode::kAppend).TryLock()) return;
  Reject("another process is training in {}", path_.string());
}

}  // namespace starmoe
