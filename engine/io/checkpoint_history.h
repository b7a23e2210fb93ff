#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "engine/io/checkpoint.h"

namespace starmoe {

// A run's checkpoints: a folder with one step-NNNNNNNN for each. A checkpoint gets that name only
// when it is whole and on disk, and loses it before it is deleted.
class CheckpointHistory {
 public:
  explicit CheckpointHistory(Path folder) : folder_(std::move(folder)) {}

  bool HasAny() const;

  // The newest intact checkpoint, with a warning for each damaged one after it. Nothing if there
  // are none at all; an error if all are damaged.
  std::optional<Checkpoint> Newest() const;

  // The run's model: the one that Newest names as the best, and otherwise Newest itself.
  std::optional<Checkpoint> Selected() const;

  // The newest checkpoint in which the manifest and one small file are intact. It reads no tensors.
  std::optional<Checkpoint> NewestWithIntact(const std::string& file) const;

  // Opens the checkpoint that Newest has found and verified on another rank.
  Checkpoint Trusted(const std::string& name) const { return Checkpoint::Trusted(folder_ / name); }

  // Renames the checkpoints after `step`, which Newest passed over, so that they count no more.
  void SetAsideAfter(int64_t step) const;

  // Every rank calls this. A step that has a checkpoint already is only marked as reported. Only
  // rank 0 may call the others that write.
  Path Save(Device& device, int64_t step, const CheckpointContents& contents) const;

  // Deletes all but the newest `keep` and those whose steps are spared; 0 keeps all.
  void Prune(int64_t keep, const std::function<bool(int64_t step)>& is_spared) const;

 private:
  Path folder_;
};

}  // namespace starmoe
