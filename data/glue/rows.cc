#include "data/glue/rows.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "data/glue/cells.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

const Schema::Names kIdNames = {"idx", "id", "index"};

// The columns that have the first of `wanted` to occur. An exact spelling outranks the others.
std::vector<size_t> Matches(const Cells& names, const Schema::Names& wanted) {
  for (const std::string& name : wanted) {
    std::vector<size_t> exact, similar;
    for (size_t i = 0; i < names.size(); ++i) {
      if (Folded(names[i]) == Folded(name)) (names[i] == name ? exact : similar).push_back(i);
    }
    if (!exact.empty()) return exact;
    if (!similar.empty()) return similar;
  }
  return {};
}

std::optional<size_t> FindColumn(const Cells& names, const Schema::Names& wanted,
                                 const std::string& location) {
  const std::vector<size_t> matches = Matches(names, wanted);
  if (matches.size() > 1) {
    Reject("{}: columns {} and {} are both named {}", location, matches[0] + 1, matches[1] + 1,
           Shown(names[matches[0]]));
  }
  return matches.empty() ? std::nullopt : std::optional(matches[0]);
}

size_t RequireColumn(const Cells& names, const Schema::Names& wanted, const std::string& location) {
  if (const auto column = FindColumn(names, wanted, location)) return *column;
  constexpr size_t kMaxShown = 30;
  Cells shown;
  for (size_t i = 0; i < std::min(names.size(), kMaxShown); ++i) shown.push_back(Shown(names[i]));
  if (names.size() > kMaxShown) shown.emplace_back("...");
  Reject("{}: no column is named '{}'; the names there are: {}", location,
         fmt::join(wanted, "' or '"), fmt::join(shown, ", "));
}

}  // namespace

Header::Header(Cells names, const Schema& schema, const std::string& location)
    : names_(std::move(names)) {
  for (const Schema::Names& text : schema.texts) {
    texts_.push_back(RequireColumn(names_, text, location));
  }
  label_ = schema.needs_label ? RequireColumn(names_, schema.label, location)
                              : FindColumn(names_, schema.label, location);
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

Row Header::Take(Cells cells, std::string location) const {
  if (cells.size() != names_.size()) {
    Reject("{}: expected {} columns, found {}", location, names_.size(), cells.size());
  }
  const auto is_name = [](const std::string& cell, const std::string& name) {
    return Trimmed(cell).size() == Trimmed(name).size() && Folded(cell) == Folded(name);
  };
  if (cells.size() > 1 && std::ranges::equal(cells, names_, is_name)) {
    Reject("{}: the header is repeated here; remove it", location);
  }
  Row row{.location = std::move(location)};
  if (texts_.size() > 1) row.example.pair = cells[texts_[1]];
  row.example.text = std::move(cells[texts_[0]]);
  if (id_) row.example.id = std::move(cells[*id_]);
  if (label_) row.label = Trimmed(cells[*label_]);
  return row;
}

int64_t CountColumns(const Cells& names, const Schema& schema) {
  const auto has = [&](const Schema::Names& wanted) { return !Matches(names, wanted).empty(); };
  const int64_t texts = std::ranges::count_if(schema.texts, has);
  return texts == 0 ? 0 : texts + has(schema.label) + has(kIdNames);
}

std::vector<LabelledText> ExamplesOf(std::vector<Row> rows) {
  std::vector<LabelledText> examples;
  examples.reserve(rows.size());
  for (Row& row : rows) {
    if (row.example.id.empty()) row.example.id = std::to_string(examples.size());
    examples.push_back(std::move(row.example));
  }
  return examples;
}

}  // namespace starmoe
