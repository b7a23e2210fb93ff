#pragma once

#include "engine/config/plugin.h"
#include "recipes/tasks/task_config.h"

namespace starmoe {

// The table of tasks. A recipe that names none gets the first that suits its model.
std::vector<PluginType<TaskConfig>>& TaskTypes();

// A recipe's `task`, with that task's `data` section.
class TaskChoice {
 public:
  TaskChoice() : TaskChoice(TaskTypes().front().name) {}
  explicit TaskChoice(const std::string& name);

  // The task that trained a model; or for an imported one, the first that suits it.
  static TaskChoice Of(const StoredModel& stored);

  // Names the tasks that suit a model. There is always one.
  static std::vector<std::string> Suiting(const ModelConfig& model);

  void Describe(Fields& f) { config_->Describe(f); }

  const std::string& name() const { return name_; }
  TaskConfig* operator->() { return config_.get(); }
  const TaskConfig* operator->() const { return config_.get(); }
  const TaskConfig& operator*() const { return *config_; }

 private:
  std::string name_;
  std::shared_ptr<TaskConfig> config_;  // Copies share it, so it changes only as it is read.
};

}  // namespace starmoe
