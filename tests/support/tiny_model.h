#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/train/trainer.h"
#include "layers/models/decoder.h"
#include "recipes/recipe/recipe.h"
#include "recipes/tasks/pretrain/pretrain_task.h"

namespace starmoe {

using Overrides = std::vector<std::string>;
using HostTensors = std::map<std::string, std::vector<float>>;

// 2 layers of width 32, top 2 of 4 experts, in fp32 on the CPU. It names no data.
extern const char* const kTinyRecipe;

Recipe TinyRecipe(const Overrides& overrides = {});

// The tiny recipe's model and trainer, on random tokens.
struct TinyModel {
  explicit TinyModel(const Overrides& overrides = {}, const Rendezvous& ranks = {},
                     std::unique_ptr<Backend> backend = nullptr);

  // Without logging or saving. Returns the last step's report.
  Trainer::StepStats Train(int64_t steps, bool diagnose = false);

  HostTensors Stored() const;
  HostTensors Gradients() const;  // Returns the last step's gradients.
  void Set(const std::string& name, const std::vector<float>& values);

  Recipe recipe;
  Device device;
  Parameters parameters;
  Decoder model;
  PretrainData data;
  PretrainTask task;
  Trainer trainer;
};

}  // namespace starmoe
