#include "recipes/tasks/text_classification/text_classification.h"

#include <set>

#include "data/core/file_identity.h"
#include "engine/backend/formulas.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/tasks/held_out.h"

namespace starmoe {
namespace {

std::vector<Path> Paths(const std::vector<std::string>& names) {
  std::vector<Path> paths(names.size());
  std::ranges::transform(names, paths.begin(), ExpandHome);
  return paths;
}

// data.valid_fraction could hold out one copy of a table that is listed twice.
void CheckNoFileRepeats(std::span<const Path> files) {
  std::set<FileIdentity> seen;
  for (const Path& file : files) {
    const FileIdentity identity = IdentityOf(file);
    if (identity == FileIdentity() || seen.insert(identity).second) continue;
    Reject("data.train has {} twice, so what data.valid_fraction holds out would be trained on",
           file.string());
  }
}

}  // namespace

std::unique_ptr<TaskConfig> NewTextClassificationConfig() {
  return std::make_unique<TextClassificationConfig>();
}

void TextClassificationConfig::SetDefaults(const ModelConfig& model) {
  seq_len = std::min<int64_t>(128, model.LongestSequence());
}

void TextClassificationConfig::Describe(Fields& f) {
  f.Add("task", glue_task_, "The GLUE task, such as mrpc; empty for a table of your own.")
      .Affects(Impact::kRun);
  std::vector<std::string> names;
  for (const GlueTask& known : GlueTasks()) names.push_back(known.name);
  const GlueTask* found = FindGlueTask(glue_task_);
  f.Require(glue_task_.empty() || found != nullptr, "task", "cannot be '{}'; {}", glue_task_,
            Suggest(glue_task_, names));
  if (found != nullptr) glue_task_ = found->name;
  DescribeShared(f,
                 "The training data: your tables; or a GLUE task's file or folder, or a folder of "
                 "those. A GLUE folder has its own held-out data.",
                 /*takes_several=*/glue_task_.empty());
  f.Add("text_columns", columns_.texts, "Your table's column of texts, or two columns for pairs.");
  f.Require(columns_.texts.size() == 1 || columns_.texts.size() == 2, "text_columns",
            "must name one or two columns");
  f.Add("label_column", columns_.label, "Your table's column of labels.");
  f.Add("regression", columns_.regression,
        "Your table's labels are values to predict, not classes.");
  DescribeEncoding(f, columns_.encoding);
  f.Add("tokenizer", tokenizer, "The tokenizer's file, folder or hub name. Default: init_from's.")
      .AsPath()
      .ChoosesHeldOutData(false);
  f.Add("seq_len", seq_len,
        "Longer examples are cut to so many tokens; of a pair, the longer text first.")
      .Between(4, Noise::kMostPositions)
      .Affects(Impact::kRun)
      .ChoosesHeldOutData(false);
}

TextClassificationConfig::Files TextClassificationConfig::FindFiles(const Path& out) const {
  Files files{Paths(train), Paths(valid)};
  if (const GlueTask* task = FindGlueTask(glue_task_)) {
    const Path place = files.train[0];
    files.train = GlueFiles(*task, place, Split::kTrain);
    if (!valid.empty()) {
      files.valid = GlueFiles(*task, files.valid[0], Split::kDev);
    } else if (valid_fraction == 0 && HasGlueSplit(*task, place, Split::kDev)) {
      files.valid = GlueFiles(*task, place, Split::kDev);
    }
  }
  if (valid_fraction > 0 && !CheckpointsOf(out).HasAny()) CheckNoFileRepeats(files.train);
  std::vector<Input> rest(files.train.begin(), files.train.end());
  const std::vector<Input> held_out =
      RemoveHeldOut(rest, std::vector<Input>(files.valid.begin(), files.valid.end()));
  files.trains_on_held_out = !held_out.empty() && TrainsOnHeldOutFiles(*this, out);
  if (held_out.empty() || files.trains_on_held_out) return files;
  AnnounceHeldOut(held_out[0].path, held_out.size(), rest.size());
  files.train.clear();
  for (const Input& input : rest) files.train.push_back(input.path);
  return files;
}

TaskData TextClassificationConfig::Open(const TaskContext& context,
                                        std::unique_ptr<Tokenizer> given) const {
  if (train.empty()) Reject("data.train must name the labelled texts to train on");
  if (!given) Reject("data.tokenizer must name a tokenizer, unless model.init_from has one");
  const GlueTask* task = FindGlueTask(glue_task_);
  const Files files = FindFiles(context.out);
  const auto read = [&](const std::vector<Path>& paths, const Labels& labels, Known known) {
    LabelledTexts texts = task != nullptr
                              ? ReadGlueFiles(*task, paths)
                              : ReadTable(paths, columns_, Targets::kRequired, labels, known);
    if (!texts.has_targets) Reject("{} has no labels", texts.name);
    return texts;
  };
  ModelConfig model = context.model;
  const Labels of_run = LabelsOfRun(context.out);
  LabelledTexts trained = read(files.train, of_run.empty() ? model.labels : of_run, Known::kSome),
                held_out;
  if (!files.valid.empty()) held_out = read(files.valid, trained.labels, Known::kAll);
  if (valid_fraction > 0) {
    held_out = {trained.name, trained.labels, true, HoldOut(trained.examples, valid_fraction)};
  }
  ThinOut(held_out, valid_samples);

  if (model.vocab_size == 0) model.vocab_size = given->vocab_size();
  // A submission to GLUE has no name for an output beyond the task's own.
  if (task != nullptr && model.labels.size() > std::max<size_t>(trained.labels.size(), 1))
    model.labels.clear();
  model.labels = SettleLabels(model.labels, trained.labels, trained.name, of_run);
  const MetricSet metrics = task != nullptr          ? task->metrics
                            : trained.labels.empty() ? MetricSet::kCorrelation
                                                     : MetricSet::kAccuracy;
  const std::shared_ptr<const Tokenizer> used = std::move(given);
  const auto examples = [&](const LabelledTexts& texts) {
    return TextExamples(texts, metrics, *used, seq_len, model, reading_);
  };
  const Examples first = examples(trained);
  TaskData data = Assemble(context, model, first,
                           held_out.examples.empty() ? Examples() : examples(held_out), used);
  data.trains_on_held_out = files.trains_on_held_out;
  return data;
}

TaskData TextClassificationConfig::RandomData(const TaskContext& context) const {
  const auto load = [seed = context.seed, length = seq_len,
                     vocab_size = context.model.vocab_size](std::span<const Examples::Draw> draws) {
    const int64_t first = draws.front().position * length, count = std::ssize(draws) * length;
    return ModelInput::OfTokens(RandomTokens(seed, first, count, vocab_size), length);
  };
  return WithRandomTargets(context, {.load = load, .pool = reading_.pool});
}

}  // namespace starmoe
