#pragma once

#include <optional>

#include "engine/config/node.h"
#include "engine/io/checkpoint.h"
#include "engine/params/parameters.h"

namespace starmoe {

// A trained model on disk: a run folder, one of its checkpoints, or a Hugging Face folder.
class ModelSource {
 public:
  explicit ModelSource(const Path& location);

  // Its shape and router, as the model section of a recipe.
  const ConfigNode& model() const { return model_; }

  // The longest sequence that it was made for.
  int64_t context() const { return context_; }

  // Rejects a length at which we would compute another model than its makers did.
  void CheckLength(int64_t seq_len) const;

  // Where its tokenizer is, if it has one.
  const Path& folder() const { return folder_; }

  // Fills allocated parameters. Only a router's tensors may be new to the source; they are drawn
  // from `seed`.
  void LoadInto(Parameters& parameters, uint64_t seed) const;

 private:
  Path folder_;
  std::optional<Checkpoint> checkpoint_;  // Absent for Hugging Face.
  ConfigNode model_;
  int64_t context_ = 0;
  std::optional<int64_t> sliding_window_;
};

}  // namespace starmoe
