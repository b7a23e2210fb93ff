#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/labelled/labelled_texts.h"
#include "data/tables/values.h"
#include "engine/base/file.h"

// What the readers of all formats share: finding columns by name, and taking them from a row.

namespace starmoe {

// The columns to read. Each goes by the first of its names that a file has, in any letter case.
struct Schema {
  using Names = std::vector<std::string>;

  std::vector<Names> texts;  // One or two.
  Names label;
  bool needs_label = false;
  std::string encoding;  // The encoding to give TextFile.
};

// An example whose label is still as the file spells it. The id is empty if the file gives none.
struct Row {
  LabelledText example;
  std::string label;  // Trimmed; empty if there is none.
  std::string location;
  int64_t skipped_before = 0;  // Rows without text, between this one and the one before.
};

// Where a schema's columns are among a file's.
class Header {
 public:
  // Rejects names that lack a column, or hold one twice.
  Header(RowValues names, const Schema& schema, const std::string& location);

  const RowValues& names() const { return names_; }
  bool IsText(size_t column) const;
  bool IsUsed(size_t column) const;

  // Rejects a row of another width, and the header over again.
  Row Take(RowValues values, std::string location) const;

 private:
  RowValues names_;
  std::vector<size_t> texts_;
  std::optional<size_t> label_, id_;
};

// How many of the columns that a Header would use are among `names`; 0 if no text is.
int64_t CountColumns(const RowValues& names, const Schema& schema);

// Gives each example that has no id its index as one.
std::vector<LabelledText> ExamplesOf(std::vector<Row> rows);

// Reads a CSV or TSV, whose header is found by the schema's names.
std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema);

// Reads JSON or Parquet. Numbers and booleans become their JSON text. A null or NaN label or id
// counts as absent, and a row with such a text is skipped and counted.
std::vector<Row> ReadRecordRows(const Path& file, const Schema& schema);

}  // namespace starmoe
