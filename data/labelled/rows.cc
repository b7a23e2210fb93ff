#include "data/labelled/rows.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "data/tables/values.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

const Schema::Names kIdNames = {"idx", "id", "index"};

// The columns that have the first of `wanted` to occur.
std::vector<size_t> Matches(const RowValues& names, const Schema::Names& wanted) {
  for (const std::string& name : wanted) {
    if (std::vector<size_t> columns = ColumnsNamed(names, name); !columns.empty()) return columns;
  }
  return {};
}

std::optional<size_t> FindFirst(const RowValues& names, const Schema::Names& wanted,
                                const std::string& location) {
  for (const std::string& name : wanted) {
    if (const auto column = FindColumn(names, name, location)) return column;
  }
  return std::nullopt;
}

size_t RequireColumn(const RowValues& names, const Schema::Names& wanted,
                     const std::string& location) {
  if (const auto column = FindFirst(names, wanted, location)) return *column;
  Reject("{}: no column is named '{}'; the names there are: {}", location,
         fmt::join(wanted, "' or '"), ListedColumns(names));
}

}  // namespace

Header::Header(RowValues names, const Schema& schema, const std::string& location)
    : names_(std::move(names)) {
  for (const Schema::Names& text : schema.texts) {
    texts_.push_back(RequireColumn(names_, text, location));
  }
  label_ = schema.needs_label ? RequireColumn(names_, schema.label, location)
                              : FindFirst(names_, schema.label, location);
  if (label_ && IsText(*label_)) {
    Reject("{}: the column {} cannot be both a text and the label", location,
           Shown(names_[*label_]));
  }
  const std::vector<size_t> ids = Matches(names_, kIdNames);
  if (!ids.empty() && !IsUsed(ids[0])) id_ = ids[0];
}

bool Header::IsText(size_t column) const { return std::ranges::count(texts_, column) > 0; }

bool Header::IsUsed(size_t column) const {
  return IsText(column) || label_ == column || id_ == column;
}

Row Header::Take(RowValues values, std::string location) const {
  if (values.size() != names_.size()) {
    Reject("{}: expected {} columns, found {}", location, names_.size(), values.size());
  }
  const auto is_name = [](const std::string& value, const std::string& name) {
    return Trimmed(value).size() == Trimmed(name).size() && Folded(value) == Folded(name);
  };
  if (values.size() > 1 && std::ranges::equal(values, names_, is_name)) {
    Reject("{}: the header is repeated here; remove it", location);
  }
  Row row{.location = std::move(location)};
  if (texts_.size() > 1) row.example.pair = values[texts_[1]];
  row.example.text = std::move(values[texts_[0]]);
  if (id_) row.example.id = std::move(values[*id_]);
  if (label_) row.label = Trimmed(values[*label_]);
  return row;
}

int64_t CountColumns(const RowValues& names, const Schema& schema) {
  const auto has = [&](const Schema::Names& wanted) { return !Matches(names, wanted).empty(); };
  const int64_t texts = std::ranges::count_if(schema.texts, has);
  return texts == 0 ? 0 : texts + has(schema.label) + has(kIdNames);
}

std::vector<LabelledText> ExamplesOf(std::vector<Row> rows) {
  std::vector<LabelledText> examples;
  examples.reserve(rows.size());
  for (int64_t skipped = 0; Row& row : rows) {
    skipped += row.skipped_before;
    if (row.example.id.empty()) row.example.id = std::to_string(std::ssize(examples) + skipped);
    examples.push_back(std::move(row.example));
  }
  return examples;
}

}  // namespace starmoe
