#include "recipes/tasks/registry.h"

#include "recipes/model/saved_recipe.h"

namespace starmoe {

std::unique_ptr<TaskConfig> NewPretrainConfig();
std::unique_ptr<TaskConfig> NewTextClassificationConfig();
std::unique_ptr<TaskConfig> NewImageClassificationConfig();
std::unique_ptr<TaskConfig> NewSequenceClassificationConfig();

std::vector<PluginType<TaskConfig>>& TaskTypes() {
  static std::vector<PluginType<TaskConfig>> types = {
      {"pretrain", NewPretrainConfig},
      {"text_classification", NewTextClassificationConfig},
      {"image_classification", NewImageClassificationConfig},
      {"sequence_classification", NewSequenceClassificationConfig},
  };
  return types;
}

TaskChoice::TaskChoice(const std::string& name) : name_(name) {
  const auto row = std::ranges::find(TaskTypes(), name, &PluginType<TaskConfig>::name);
  if (row == TaskTypes().end()) Reject("this program has no task '{}'", name);
  config_ = row->new_config();
}

TaskChoice TaskChoice::Of(const StoredModel& stored) {
  return TaskChoice(ValueAt(stored.recipe(), "task", Suiting(stored.config()).front()));
}

std::vector<std::string> TaskChoice::Suiting(const ModelConfig& model) {
  std::vector<std::string> names;
  for (const auto& [name, new_config] : TaskTypes()) {
    if (new_config()->Suits(model)) names.push_back(name);
  }
  if (names.empty()) Reject("no task trains a {} with these model.labels", model.family);
  return names;
}

}  // namespace starmoe
