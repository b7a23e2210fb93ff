#pragma once

// One checkpoint: a folder of safetensors files and a manifest. docs/runs.md gives the format.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/file.h"
#include "engine/params/part.h"

namespace starmoe {

using Counters = std::map<std::string, int64_t>;

// This counter holds the step of the best checkpoint so far, in a run that selects one.
inline constexpr const char* kBestStepCounter = "best_step";

struct CheckpointContents {
  Counters counters;
  std::map<std::string, NamedParts> groups;  // A file for each and each rank: "model", "optimizer".
  std::function<void(const Path&)> attach;   // May add files on rank 0, and must sync them.
  std::string unreported_metrics;  // A line of metrics.jsonl, if the step is yet to be reported.
};

// Fills an empty folder and syncs it. All ranks write their parts at once, and then rank 0 the
// manifest. Refuses tensors that are not finite.
void WriteCheckpoint(Device& device, const Path& folder, const CheckpointContents& contents);

// Atomically replaces a checkpoint's counters and drops its unreported metrics. One rank calls it.
void MarkReported(const Path& folder, const Counters& counters);

bool IsCheckpoint(const Path& folder);

class Checkpoint {
 public:
  // Checks every file against its checksum. Damage is an Error with the code kDataLoss.
  explicit Checkpoint(Path folder) : Checkpoint(std::move(folder), /*verify=*/true) {}

  // Checks only the manifest, as for a checkpoint that another rank has just checked.
  static Checkpoint Trusted(Path folder) { return {std::move(folder), /*verify=*/false}; }

  const Path& folder() const { return folder_; }
  int64_t Counter(const std::string& name) const;
  int64_t CounterOr(const std::string& name, int64_t otherwise) const {
    return counters_.contains(name) ? counters_.at(name) : otherwise;
  }
  bool Has(const std::string& tensor) const { return tensors_.contains(tensor); }

  bool HasFile(const std::string& name) const { return checksums_.contains(name); }

  // Whether one file of a Trusted checkpoint has its checksum.
  bool IsIntact(const std::string& file) const;

  // A hash of the checksums of its weights' files.
  uint64_t ModelFingerprint() const;

  // Rejects a tensor that is absent or has another shape.
  void Load(const NamedParts& parts) const;

 private:
  // A run of the flattened tensor. Whoever held that run wrote it, and anyone may read any part.
  struct Slice {
    std::string file;
    int64_t first;
    int64_t count;
  };

  struct Entry {
    Shape shape;
    std::vector<Slice> slices;
  };

  Checkpoint(Path folder, bool verify);
  void ReadManifest(bool verify);

  Path folder_;
  Counters counters_;
  std::map<std::string, std::string> checksums_;  // By the file's name.
  std::map<std::string, Entry> tensors_;
};

}  // namespace starmoe
