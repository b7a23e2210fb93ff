#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/optim/optimizer.h"
#include "recipes/callbacks/registry.h"
#include "recipes/recipe/config_file.h"
#include "recipes/recipe/layout.h"
#include "recipes/tasks/registry.h"

namespace starmoe {

struct Recipe {
  std::string version;
  int64_t edition = kEdition;
  std::string out;
  int64_t seed = 0;
  double perturbation = 0;
  DeviceConfig device;
  ModelConfig model;
  TaskChoice data;  // The task, which is also the `data` section.
  TrainConfig train;
  OptimizerConfig optimizer;
  ParallelConfig parallel;
  CheckpointConfig checkpoint;
  std::vector<CallbackChoice> callbacks;

  std::shared_ptr<const StoredModel> parent;  // The model that model.init_from names, or null.

  void Describe(Fields& f);
  bool WritesProbes() const;

  // The result refers to this recipe.
  TaskContext Context(int64_t ranks = 1) const {
    return {model, train, parent.get(), out, static_cast<uint64_t>(seed), ranks};
  }

  // The vocabulary's size, as far as it is known without reading data; 0 if only that can tell.
  int64_t KnownVocabSize() const;

  // Makes the task's random data, for the known vocabulary or else one of the default size.
  TaskData RandomData() const;

  // Returns the recipe with what its data decides: the vocabulary, the labels and an epoch's steps.
  Recipe SettledBy(const TaskData& opened) const;
};

// `name` is a file or a bundled recipe. Each layer overrides the one before: the model that it
// starts from, the recipe that it extends, the recipe itself, and the KEY=VALUE `overrides`.
Recipe LoadRecipe(const std::string& name, const std::vector<std::string>& overrides,
                  DownloadWeights download = DownloadWeights::kYes);

// The keys that LoadRecipe starts from, merged.
struct RecipeLayers {
  ConfigNode keys;
  Path default_out;
};

// Bundled files are read in the edition that the keys name. If they name none, `edition_of` may
// give one.
using EditionOf = std::function<std::optional<int64_t>(const RecipeLayers&)>;
RecipeLayers ReadRecipeLayers(const std::string& name, const std::vector<std::string>& overrides,
                              const EditionOf& edition_of = {});

// Reads the recipe of a run or a checkpoint for comparing, with the defaults of keys that are newer
// than it. One that names a plug-in which this program lacks is left as it is.
ConfigNode ReadCompletedRecipe(const Path& folder);

// Opens the model that model.init_from names, or returns null.
std::shared_ptr<const StoredModel> OpenParent(const ConfigNode& recipe,
                                              DownloadWeights download = DownloadWeights::kYes);

// Reads a tree whose `extends` has been applied.
Recipe ResolveRecipe(ConfigNode node, const Path& default_out,
                     DownloadWeights download = DownloadWeights::kYes);

}  // namespace starmoe
