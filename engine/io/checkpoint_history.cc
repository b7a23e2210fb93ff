#include "engine/io/checkpoint_history.h"

#include <absl/strings/numbers.h>

#include <functional>
#include <map>
#include <string>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kUnfinished = "unfinished";  // Being written or deleted.

std::map<int64_t, Path, std::greater<>> NewestFirst(const Path& folder) {
  std::map<int64_t, Path, std::greater<>> checkpoints;
  if (!fs::is_directory(folder)) return checkpoints;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &step)) {
      checkpoints[step] = entry.path();
    }
  }
  return checkpoints;
}

}  // namespace

bool CheckpointHistory::HasAny() const { return !NewestFirst(folder_).empty(); }

std::optional<Checkpoint> CheckpointHistory::Newest() const {
  const auto checkpoints = NewestFirst(folder_);
  for (const auto& [step, path] : checkpoints) {
    try {
      return Checkpoint(path);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDataLoss) throw;
      Warn("passing over the checkpoint of step {}: {}", step, error.what());
    }
  }
  if (checkpoints.empty()) return std::nullopt;
  Fail(ErrorCode::kDataLoss,
       "every checkpoint in {} is damaged; restore one, or remove that folder to start again",
       folder_.string());
}

std::optional<Checkpoint> CheckpointHistory::Selected() const {
  std::optional<Checkpoint> newest = Newest();
  if (!newest) return newest;
  const int64_t best = newest->CounterOr(kBestStepCounter, 0);
  if (best == 0 || best == newest->Counter("step")) return newest;
  const auto checkpoints = NewestFirst(folder_);
  if (checkpoints.contains(best)) return Checkpoint(checkpoints.at(best));
  Reject("the best checkpoint, of step {}, is gone; to take another, name its folder, such as {}",
         best, newest->folder().string());
}

std::optional<Checkpoint> CheckpointHistory::NewestWithIntact(const std::string& file) const {
  for (const auto& [step, path] : NewestFirst(folder_)) {
    try {
      if (Checkpoint found = Checkpoint::Trusted(path); found.IsIntact(file)) return found;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDataLoss) throw;
    }
  }
  return std::nullopt;
}

void CheckpointHistory::SetAsideAfter(int64_t step) const {
  for (const auto& [later, path] : NewestFirst(folder_)) {
    if (later <= step) break;
    const std::string name = "damaged-" + path.filename().string();
    Path aside = folder_ / name;
    for (int i = 2; fs::exists(aside); ++i) aside = folder_ / fmt::format("{}-{}", name, i);
    Publish(path, aside);
  }
}

Path CheckpointHistory::Save(Device& device, int64_t step,
                             const CheckpointContents& contents) const {
  Path path = folder_ / fmt::format("{}{:08}", kPrefix, step);
  // Each draft has a name of its own: on NFS, another machine may still resolve an earlier draft's
  // name to that folder, though it has been published since.
  const Path unfinished = folder_ / kUnfinished, draft = unfinished / path.filename();
  const bool leads = device.mesh().leads();
  const bool exists = leads && IsCheckpoint(path);
  if (exists) {
    MarkReported(path, contents.counters);
  } else if (leads) {
    fs::remove_all(unfinished);
    fs::create_directories(draft);
    SyncFolder(folder_ / "..");
  }
  if (GatherFromRanks(device, exists ? 1 : 0)[0] != 0) return path;
  try {
    WriteCheckpoint(device, draft, contents);
  } catch (...) {
    // Gives the space back if the disk is full. With several ranks, it would hide the cause.
    std::error_code ignored;
    if (device.mesh().ranks == 1) fs::remove_all(unfinished, ignored);
    throw;
  }
  if (leads) {
    Publish(draft, path);
    fs::remove(unfinished);
  }
  WaitForRanks(device);  // A launcher may kill every rank as soon as one has left.
  return path;
}

void CheckpointHistory::Prune(int64_t keep, const std::function<bool(int64_t)>& is_spared) const {
  const Path unfinished = folder_ / kUnfinished;
  fs::remove_all(unfinished);
  if (keep == 0) return;
  int64_t seen = 0;
  for (const auto& [step, path] : NewestFirst(folder_)) {
    if (++seen <= keep || is_spared(step)) continue;
    Publish(path, unfinished);
    fs::remove_all(unfinished);
  }
}

}  // namespace starmoe
