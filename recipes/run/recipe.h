#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/optim/optimizer_config.h"
#include "engine/tensor/device_factory.h"
#include "engine/train/train_config.h"
#include "layers/models/model_config.h"
#include "recipes/callbacks/registry.h"
#include "recipes/run/data_config.h"
#include "recipes/run/layout.h"
#include "recipes/run/model_source.h"

namespace starmoe {

struct Recipe {
  std::string version;
  std::string out;
  int64_t seed = 0;
  DeviceConfig device;
  ModelConfig model;
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  ParallelConfig parallel;
  CheckpointConfig checkpoint;
  std::vector<CallbackChoice> callbacks;

  std::shared_ptr<const ModelSource> source;  // What model.init_from names; else null.

  void Describe(Fields& f);

  bool WritesProbes() const;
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

RecipeLayers ReadRecipeLayers(const std::string& name, const std::vector<std::string>& overrides);

// The model that model.init_from names, or null.
std::shared_ptr<const ModelSource> OpenParent(const ConfigNode& recipe,
                                              DownloadWeights download = DownloadWeights::kYes);

// From a tree whose `extends` has been applied.
Recipe ResolveRecipe(ConfigNode node, const Path& default_out,
                     DownloadWeights download = DownloadWeights::kYes);

}  // namespace starmoe
