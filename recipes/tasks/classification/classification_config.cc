#include "recipes/tasks/classification/classification_config.h"

#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {

void ClassificationConfig::DescribeShared(Fields& f, std::string_view train_help,
                                          bool takes_several) {
  DescribeFiles(f, train_help,
                "In place of valid, hold out this share of the examples, the same for every seed.");
  f.Require(takes_several || train.size() <= 1, "train", "must name one place");
  f.Require(takes_several || valid.size() <= 1, "valid", "must name one place");
  f.Add("label_smoothing", label_smoothing, "The share of each target that goes to all labels.")
      .Between(0, 1)
      .Affects(Impact::kResult)
      .ChoosesHeldOutData(false);
  DescribeSampling(f);
}

TaskData ClassificationConfig::WithRandomTargets(const TaskContext& context,
                                                 Examples examples) const {
  examples.size = context.train.micro_batch_size;
  for (int64_t i = 0; i < examples.size; ++i)
    examples.targets.push_back(static_cast<double>(i % 2));
  examples.content_hash = [] { return 0; };
  ModelConfig model = context.model;
  if (model.labels.empty()) model.labels = {"0", "1"};
  return Assemble(context, model, examples, examples);
}

Labels LabelsOfRun(const Path& out) {
  if (!CheckpointsOf(out).HasAny() || !std::filesystem::exists(out / kRecipeFile)) return {};
  return ValueAt<Labels>(ReadSavedRecipe(out), "model.labels");
}

Labels SettleLabels(const Labels& head, const Labels& data, const std::string& name,
                    const Labels& of_run) {
  if (data.empty()) return head.size() == 1 ? head : Labels{"value"};
  if (data.size() == 1) Reject("{} has only one label, {}", name, data[0]);
  if (!MatchNames(data, head).empty()) return head;
  if (of_run == data) return data;
  if (!head.empty())
    Inform("model.labels lacks some of {}, so it takes those {}", name, data.size());
  return InNumericOrder(data);
}

}  // namespace starmoe
