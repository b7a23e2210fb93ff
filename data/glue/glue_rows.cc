#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <optional>
#include <string>
#include <utility>

#include "data/core/input_file.h"
#include "data/core/text_file.h"
#include "data/glue/glue_files.h"
#include "data/labelled/rows.h"
#include "data/tables/records.h"
#include "data/tables/values.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// A task's columns: GLUE's own names, then the hub's, then those of its JSON-lines copies.
Schema SchemaOf(const GlueTask& task) {
  const auto pair = [](const char* first, const char* second, Schema::Names label) {
    return Schema{{{first, "text1"}, {second, "text2"}}, std::move(label)};
  };
  if (task.name == "cola" || task.name == "sst2") return {{{"sentence", "text"}}, {"label"}};
  if (task.name == "stsb") return pair("sentence1", "sentence2", {"score", "label"});
  if (task.name == "qqp") return pair("question1", "question2", {"is_duplicate", "label"});
  if (task.name == "qnli") return pair("question", "sentence", {"label"});
  if (task.name == "rte" || task.name == "wnli") return pair("sentence1", "sentence2", {"label"});
  if (task.name == "mrpc") {
    return {{{"#1 String", "sentence1", "text1"}, {"#2 String", "sentence2", "text2"}},
            {"Quality", "label"}};
  }
  return {{{"sentence1", "premise", "text1"}, {"sentence2", "hypothesis", "text2"}},
          {"gold_label", "label"}};
}

// A spreadsheet or pandas puts each text that has a quote in quotes, and doubles its own. Of
// GLUE's own files only QQP's look like that throughout.
void UnquoteIfSavedAgain(std::vector<Row>& rows) {
  std::vector<std::pair<std::string*, std::string>> unquoted;
  bool doubles = false;
  for (Row& row : rows) {
    auto& pair = row.example.pair;
    for (std::string* text : {&row.example.text, pair ? &*pair : nullptr}) {
      if (text == nullptr || !absl::StrContains(*text, '"')) continue;
      if (text->size() < 2 || text->front() != '"' || text->back() != '"') return;
      const std::string inner = text->substr(1, text->size() - 2);
      if (absl::StrContains(absl::StrReplaceAll(inner, {{"\"\"", ""}}), '"')) return;
      doubles |= absl::StrContains(inner, '"');
      unquoted.emplace_back(text, absl::StrReplaceAll(inner, {{"\"\"", "\""}}));
    }
  }
  if (!doubles) return;
  for (auto& [text, plain] : unquoted) *text = std::move(plain);
}

// In GLUE's own TSV a quote is an ordinary character, and MRPC has many that are never closed.
std::vector<Row> ReadOriginal(const GlueTask& task, const Path& file) {
  TextFile lines(file);
  std::optional<Header> header;
  std::vector<Row> rows;
  std::vector<std::string> broken;
  for (std::string line; lines.ReadLine(line);) {
    if (Trimmed(line).empty()) continue;
    RowValues values = absl::StrSplit(line, '\t');
    // Among CoLA's files, only the test set has a header.
    if (!header && task.name == "cola" && values.size() == 4 && NumberIn(values[1])) {
      header.emplace(RowValues{"source", "label", "mark", "sentence"}, SchemaOf(task),
                     lines.Location());
    }
    if (!header) {
      // With a title, quoted names, another separator or other line ends, it is someone's table.
      if (CountColumns(values, SchemaOf(task)) == 0 || absl::StrContains(line, '\r')) {
        return ReadDelimitedRows(file, SchemaOf(task));
      }
      header.emplace(std::move(values), SchemaOf(task), lines.Location());
    } else if (task.name == "qqp" && header->names().size() == 6 && values.size() < 6) {
      // The first release has line breaks within questions. A test file may lose no row.
      broken.push_back(lines.Location());
    } else {
      rows.push_back(header->Take(std::move(values), lines.Location()));
    }
  }
  if (!broken.empty()) {
    Warn("{}: this line has too few columns; skipped {} like it in all", broken.front(),
         broken.size());
  }
  // Published scores on QQP are of its text with those quotes left in.
  if (task.name != "qqp") UnquoteIfSavedAgain(rows);
  return rows;
}

}  // namespace

std::vector<Row> ReadGlueRows(const GlueTask& task, const Path& file) {
  if (HoldsRecords(file)) return ReadRecordRows(file, SchemaOf(task));
  if (ContentExtension(file) == ".csv") return ReadDelimitedRows(file, SchemaOf(task));
  return ReadOriginal(task, file);
}

}  // namespace starmoe
