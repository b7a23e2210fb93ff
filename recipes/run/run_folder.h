#pragma once

#include <optional>

#include "recipes/model/saved_recipe.h"

namespace starmoe {

inline constexpr const char* kReportFile = "report.html";

// Whether a run may use its own copy of the model or tokenizer that `key` now gives as `location`:
// nothing, or what it gave before if that is a hub name or a path that is gone.
bool CanUseSavedCopy(const Path& run, const std::string& key, const std::string& location);

// Whether a run has been started at `out`. Rejects a folder with files that a run would overwrite
// and that no run wrote.
bool CheckOutFolder(const Path& out, bool writes_probes);

// The folder that this process trains in, held against other processes.
class RunFolder {
 public:
  // Creates nothing, so that a run refused at the start leaves no trace.
  RunFolder(Path path, bool writes_probes);

  void Create();

  // Before a start from step 0, this moves what an earlier, checkpointless run has left out of the
  // way.
  void SetAsideEarlierRun(const ConfigNode& recipe) const;

  // Before a resume after `step`, this puts the records that it would replace into resumes/N: the
  // recipe, if it changes, and what was logged of later steps.
  void SetAsideReplacedRecords(const ConfigNode& recipe, int64_t step) const;

  const Path& path() const { return path_; }

 private:
  void Lock();

  Path path_;
  std::optional<OutputFile> lock_;
};

}  // namespace starmoe
