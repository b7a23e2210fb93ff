#include "recipes/tasks/classification/classification_config.h"

#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/tasks/classification/classify_task.h"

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

TaskData ClassificationConfig::Assemble(const TaskContext& context, const ModelConfig& model,
                                        const Examples& trained, const Examples& held_out,
                                        const std::shared_ptr<const Tokenizer>& used) const {
  const auto new_task = [used,
                         sets = ClassifyTask::Data{trained, held_out, shuffle, label_smoothing},
                         seed = context.seed](const Model& built) {
    return std::make_unique<ClassifyTask>(built, sets, used, seed);
  };
  TaskData data{new_task,
                used,
                model.vocab_size,
                model.labels,
                fmt::format("data.train ({})", trained.name),
                trained.size,
                trained.tokens,
                trained.fingerprint};
  data.inputs[kTrainInput] = {trained.name, trained.content_hash()};
  if (held_out.size > 0) data.RecordValid(held_out.name, held_out.content_hash(), held_out.size);
  return data;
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
