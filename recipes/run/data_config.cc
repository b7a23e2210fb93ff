#include "recipes/run/data_config.h"

#include <absl/strings/numbers.h>

#include <cmath>
#include <optional>

#include "data/glue/glue.h"
#include "engine/backend/formulas.h"

namespace starmoe {
namespace {

constexpr const char* kEncodingHelp =
    "The encoding of files that are not UTF-8 and have no byte-order mark, such as cp1252.";

std::optional<double> Number(const std::string& text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return std::nullopt;
  return value;
}

void CheckWeights(Fields& f, std::string_view key, const std::vector<std::string>& list) {
  for (const WeightedInputs& corpus : SplitByWeights(list)) {
    f.Require(corpus.weight > 0, key, "has the weight {}, which must be above 0",
              corpus.written_weight);
    f.Require(!corpus.patterns.empty(), key,
              "has no file after the weight {}; a blend reads [0.7, a, 0.3, b]",
              corpus.written_weight);
  }
}

}  // namespace

std::vector<WeightedInputs> SplitByWeights(const std::vector<std::string>& list) {
  if (list.empty()) return {};
  if (list.size() < 2 || !Number(list[0]) || Number(list[1])) return {{.patterns = list}};
  std::vector<WeightedInputs> corpora;
  for (const std::string& entry : list) {
    if (const std::optional<double> weight = Number(entry)) {
      corpora.push_back({entry, *weight});
    } else {
      corpora.back().patterns.push_back(entry);
    }
  }
  return corpora;
}

void FilesConfig::Describe(Fields& f) {
  f.Add("train", train,
        "Text, Parquet, shards or globs; bundled:NAME is installed text. To blend corpora: [0.7, "
        "a, 0.3, b].");
  f.Add("valid", valid, "Held-out data, given in the same way.");
  CheckWeights(f, "train", train);
  CheckWeights(f, "valid", valid);
  DescribeHoldOut(f, "In place of valid, hold out this share of each corpus, from its end.");
  f.Add("text_field", text.field, "The field of JSON, or the column of a table, with the text.");
  f.Add("encoding", text.encoding, kEncodingHelp);
  f.Add("tokenizer", tokenizer,
        "Its file, folder or hub name. Default: init_from's, or one is trained.")
      .AsPath();
  f.Add("cache", cache, "The folder for tokenized text. Default: ~/.cache/starmoe/tokens.")
      .AsPath();
}

void FilesConfig::DescribeHoldOut(Fields& f, std::string_view help) {
  f.Add("valid_fraction", valid_fraction, help).AtLeast(0);
  f.Require(valid_fraction < 1, "valid_fraction", "must be below 1, but is {}", valid_fraction);
  f.Require(valid_fraction == 0 || valid.empty(), "valid_fraction",
            "cannot go with data.valid; `data.valid=` clears an inherited one");
}

void TextsConfig::Describe(Fields& f) {
  f.Add("task", task, "One of GLUE's, such as mrpc. Empty for a table of your own.");
  std::vector<std::string> names;
  for (const GlueTask& known : GlueTasks()) names.push_back(known.name);
  const GlueTask* found = FindGlueTask(task);
  f.Require(task.empty() || found != nullptr, "task", "cannot be '{}'; {}", task,
            Suggest(task, names));
  if (found != nullptr) task = found->name;
  f.Add("text_columns", columns.texts, "Of your own table: one column, or two for pairs.");
  f.Require(columns.texts.size() == 1 || columns.texts.size() == 2, "text_columns",
            "must name one or two columns");
  f.Add("label_column", columns.label, "Of your own table.");
  f.Add("regression", columns.regression, "Its labels are values to predict, not classes.");
  f.Add("encoding", columns.encoding, kEncodingHelp);
}

void ImagesConfig::Describe(Fields& f) {
  f.Add("classes", classes, "A file that names the head's outputs. Default: the class folders.")
      .AsPath();
  f.Add("least_crop_area", augmentation.least_area, "Of a random resized crop; 1 for no such crop.")
      .Above(0)
      .AtMost(1);
  f.Add("flip", augmentation.flip, "Mirror half of the training images.");
  f.Add(
      "skip_broken", skip_broken,
      "Read every image first, and leave out those that are broken. Otherwise one stops the run.");
  f.Add("workers", workers, "Threads that decode images; 0 for as many as compute.")
      .Between(0, 1024);
}

void DataConfig::DescribeLabelled(Fields& f) {
  const bool has_texts = type == Type::kTexts;
  f.Add("train", files.train,
        has_texts ? "Your tables; or a GLUE task's file or folder, or a folder of those."
                  : "A folder with a folder of images for each class.");
  f.Add("valid", files.valid, "Held-out data, given in the same way. A GLUE folder has its own.");
  files.DescribeHoldOut(
      f, "In place of valid, hold out this share of the examples, the same for every seed.");
  if (has_texts) {
    texts.Describe(f);
    f.Add("tokenizer", files.tokenizer, "Its file, folder or hub name. Default: init_from's.")
        .AsPath();
    f.Add("seq_len", seq_len,
          "Longer examples are cut to so many tokens; of a pair, the longer text first.")
        .Between(4, Noise::kMostPositions);
  } else {
    images.Describe(f);
  }
  const bool takes_several = has_texts && texts.task.empty();
  f.Require(takes_several || files.train.size() <= 1, "train", "must name one place");
  f.Require(takes_several || files.valid.size() <= 1, "valid", "must name one place");
  f.Add("label_smoothing", label_smoothing, "The share of each target that goes to all labels.")
      .Between(0, 1);
}

void DataConfig::Describe(Fields& f) {
  if (IsLabelled()) {
    DescribeLabelled(f);
  } else {
    f.Choice("type", type, {"files", "ginc"}, "Read from files, or generated.");
    f.Tolerate(IsGinc() ? Fields::Write(files) : Fields::Write(ginc));
    IsGinc() ? ginc.Describe(f) : files.Describe(f);
    f.Add("seq_len", seq_len, "Tokens in a sequence.").Between(1, Noise::kMostPositions);
  }
  f.Add("shuffle", shuffle, "Draw samples in a new random order each epoch.");
  f.Add("valid_samples", valid_samples,
        "Evaluate on the first so many, or on a sample of so many labelled examples; 0 for all.")
      .AtLeast(0);
  if (!IsGinc()) return;
  constexpr const char* kTooFew = "come to {} tokens, but one sample needs {} (seq_len + 1)";
  const int64_t train = ginc.documents * ginc.document_length;
  const int64_t valid = ginc.valid_documents * ginc.valid_length;
  f.Require(train > seq_len, "documents", kTooFew, train, seq_len + 1);
  f.Require(valid == 0 || valid > seq_len, "valid_documents", kTooFew, valid, seq_len + 1);
}

}  // namespace starmoe
