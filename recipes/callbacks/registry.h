#pragma once

#include <cstdio>
#include <memory>
#include <vector>

#include "engine/config/plugin.h"
#include "engine/train/callback.h"
#include "recipes/tasks/model_task.h"

namespace starmoe {

// A callback runs on every rank, since a pass through the model needs them all.
struct CallbackContext {
  const ModelTask& task;
  std::FILE* results;  // Results are printed here. Only rank 0's are kept.
  Path folder;         // The run's folder. Only rank 0 may write to it.
  int64_t seq_len;     // The most tokens in a sample.
  Path folder_link;    // From the first hook on, this leads into `folder` even if that is moved.

  // The tokens at which an imported model's makers stop generating.
  std::vector<int32_t> end_tokens;
};

// One entry of a recipe's `callbacks`.
class CallbackConfig {
 public:
  virtual ~CallbackConfig() = default;
  virtual void Describe(Fields&) {}
  // Names the one task that it suits; empty if it suits all.
  virtual std::string OnlyForTask() const { return ""; }
  // Rejects, as the recipe is read, what does not fit the model.
  virtual void Check(const ModelConfig&, int64_t /*seq_len*/) const {}
  virtual std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const = 0;
};

// The table of callbacks. A program adds its own before any recipe is read.
std::vector<PluginType<CallbackConfig>>& CallbackTypes();

using CallbackChoice = PluginChoice<CallbackConfig, CallbackTypes>;

}  // namespace starmoe
