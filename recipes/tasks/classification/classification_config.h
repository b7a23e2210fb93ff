#pragma once

#include "recipes/tasks/classification/examples.h"
#include "recipes/tasks/task_config.h"

namespace starmoe {

// What the tasks that give a label or a value to each example have in common.
class ClassificationConfig : public TaskConfig {
 public:
  double label_smoothing = 0;

 protected:
  // Declares the keys that all such tasks have. train and valid name one place each, unless
  // `takes_several`.
  void DescribeShared(Fields& f, std::string_view train_help, bool takes_several);

  // `model` has the vocabulary and labels that the data settles. `held_out` may be empty.
  TaskData Assemble(const TaskContext& context, const ModelConfig& model, const Examples& trained,
                    const Examples& held_out,
                    const std::shared_ptr<const Tokenizer>& used = nullptr) const;

  // Makes RandomData from examples that have only `load` and `pool`.
  TaskData WithRandomTargets(const TaskContext& context, Examples examples) const;
};

// The labels of the run that is being continued in `out`; none for a new run. A run goes on as it
// began, also where a new one would be refused or would choose otherwise.
Labels LabelsOfRun(const Path& out);

// Chooses the head's labels for the set `name`. A head that knows the data's labels by name keeps
// its own, and their order. Otherwise numbers go by value, so that the label 10 meets output 10 of
// a head that is kept.
Labels SettleLabels(const Labels& head, const Labels& data, const std::string& name,
                    const Labels& of_run);

}  // namespace starmoe
