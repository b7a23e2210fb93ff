#pragma once

// One checkpoint: a folder of safetensors files and a manifest. docs/runs.md gives the format.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/params/parameters.h"

namespace starmoe {

using Counters = std::map<std::string, int64_t>;

struct CheckpointContents {
  Counters counters;
  std::map<std::string, NamedTensors> groups;  // A file for each: "model", "optimizer".
  std::function<void(const Path&)> attach;     // May add files to the folder, and must sync them.
};

// Fills an empty folder and syncs it. Refuses tensors that are not finite.
void WriteCheckpoint(const Path& folder, const CheckpointContents& contents);

bool IsCheckpoint(const Path& folder);

class Checkpoint {
 public:
  // Checks every file against its checksum. Damage is an Error with the code kDataLoss.
  explicit Checkpoint(Path folder);

  const Path& folder() const { return folder_; }
  int64_t Counter(const std::string& name) const;
  bool Has(const std::string& tensor) const { return tensors_.contains(tensor); }

  // Rejects a tensor that is absent or has another shape.
  void Load(const NamedTensors& tensors) const;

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

  void ReadManifest();

  Path folder_;
  Counters counters_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace starmoe
