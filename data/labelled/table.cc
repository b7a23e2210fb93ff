#include "data/labelled/table.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "data/labelled/labels.h"
#include "data/labelled/rows.h"
#include "data/tables/records.h"
#include "data/tables/values.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

std::vector<Row> ReadRows(const std::vector<Path>& files, const Schema& schema) {
  if (files.empty()) Reject("no input files are named");
  std::vector<Row> rows;
  for (const Path& file : files) {
    if (std::filesystem::is_directory(file)) {
      Reject("{} is a folder; name a CSV, TSV, JSON-lines or Parquet file", file.string());
    }
    const auto read = HoldsRecords(file, schema.encoding) ? ReadRecordRows : ReadDelimitedRows;
    std::vector<Row> more = read(file, schema);
    if (more.empty()) Reject("{} has no examples", file.string());
    std::ranges::move(more, std::back_inserter(rows));
  }
  return rows;
}

// Whether a table whose labels are optional has labels to use.
bool HasTargets(const std::vector<Row>& rows, const std::vector<std::string>& known_labels) {
  const auto lacks_label = [](const Row& row) { return row.label.empty(); };
  const auto first_without = std::ranges::find_if(rows, lacks_label);
  if (first_without == rows.end()) {
    const auto is_minus_one = [](const std::string& label) { return NumberIn(label) == -1; };
    return !LabelsAreHidden(rows) || std::ranges::any_of(known_labels, is_minus_one);
  }
  if (!std::ranges::all_of(rows, lacks_label)) {
    Warn("{}: the label is missing, so those of the other rows are not used",
         first_without->location);
  }
  return false;
}

void SetOutputTargets(std::vector<Row>& rows, const std::vector<std::string>& head,
                      const std::string& name) {
  constexpr const char* kAdvice =
      "; --classes takes a file with the table's label for each output, one a line";
  if (!NumbersOutputs(rows, head)) return SetClassTargets(rows, head, kAdvice);
  std::vector<std::string> numbers(head.size());
  for (size_t i = 0; i < head.size(); ++i) numbers[i] = std::to_string(i);
  SetClassTargets(rows, numbers, kAdvice);
  Inform("the labels of {} number the model's outputs, from 0: {}", name, ListedLabels(head));
}

}  // namespace

LabelledTexts ReadTable(const std::vector<Path>& files, const TableColumns& columns,
                        Targets targets, const std::vector<std::string>& known_labels,
                        Known known) {
  if (columns.texts.empty() || columns.texts.size() > 2) {
    Reject("name one column of text, or two for pairs, not {}", columns.texts.size());
  }
  Schema schema{.label = {columns.label},
                .needs_label = targets == Targets::kRequired,
                .encoding = columns.encoding};
  for (const std::string& name : columns.texts) schema.texts.push_back({name});
  std::vector<Row> rows = ReadRows(files, schema);

  LabelledTexts texts{.name = files.front().string(),
                      .has_targets = schema.needs_label || HasTargets(rows, known_labels)};
  if (files.size() > 1) texts.name += fmt::format(" and {} more", files.size() - 1);
  const bool takes_own_labels = known == Known::kSome || known_labels.empty();
  if (schema.needs_label && takes_own_labels && LabelsAreHidden(rows)) {
    Reject("{} has no labels: all are -1, as in the hub's test sets", texts.name);
  }
  if (columns.regression) {
    if (texts.has_targets) SetValueTargets(rows);
  } else {
    texts.labels =
        takes_own_labels && texts.has_targets ? LabelsIn(rows, known_labels) : known_labels;
    if (texts.has_targets) {
      known == Known::kOutputs ? SetOutputTargets(rows, texts.labels, texts.name)
                               : SetClassTargets(rows, texts.labels);
    }
  }
  texts.examples = ExamplesOf(std::move(rows));
  return texts;
}

std::string TablePredictions(const LabelledTexts& texts, std::span<const double> predictions) {
  STARMOE_CHECK(predictions.size() == texts.examples.size());
  std::string table = "id\tprediction\n";
  for (size_t i = 0; i < predictions.size(); ++i) {
    table += fmt::format("{}\t{}\n", TsvValue(texts.examples[i].id),
                         texts.labels.empty()
                             ? fmt::format("{:.7g}", predictions[i])
                             : TsvValue(texts.labels.at(static_cast<size_t>(predictions[i]))));
  }
  return table;
}

}  // namespace starmoe
