#pragma once

#include "engine/config/scalars.h"
#include "engine/config/yaml.h"
#include "engine/io/checkpoint_history.h"

namespace starmoe {

inline constexpr const char* kRecipeFile = "recipe.yaml";
inline constexpr const char* kCheckpointsFolder = "checkpoints";

inline CheckpointHistory CheckpointsOf(const Path& run) {
  return CheckpointHistory(run / kCheckpointsFolder);
}

// A run folder and each of its checkpoints hold the resolved recipe and the tokenizer, so that
// either is a complete model.
inline ConfigNode ReadSavedRecipe(const Path& folder) { return ReadYaml(folder / kRecipeFile); }

// Reads one key of a recipe that has not been resolved.
template <typename T>
T ValueAt(const ConfigNode& recipe, const std::string& key, T otherwise = {}) {
  if (const ConfigNode* node = recipe.Find(key)) Decode(*node, key, otherwise);
  return otherwise;
}

}  // namespace starmoe
