#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The text of a table's values.

namespace starmoe {

using RowValues = std::vector<std::string>;

// Without the whitespace, and any byte-order mark, at either end.
std::string_view Trimmed(std::string_view value);

// Trimmed and in lower case: what names are compared by.
std::string Folded(std::string_view value);

// A finite decimal number.
std::optional<double> NumberIn(std::string_view value);

// For a message: in quotes, on one line, and cut short if it is long.
std::string Shown(std::string_view value);

// These list the first few for a message, and say how many more there are. Columns are quoted.
std::string ListedLabels(const std::vector<std::string>& labels, size_t most = 8);
std::string ListedColumns(RowValues names);

// The places of a name in a header, in any letter case. An exact spelling outranks the others.
std::vector<size_t> ColumnsNamed(const RowValues& names, const std::string& name);

// The one such place, if there is any. Rejects a header that has the name twice.
std::optional<size_t> FindColumn(const RowValues& names, const std::string& name,
                                 const std::string& location);

// For a TSV: quoted if it must be, and after an apostrophe if a spreadsheet would take it for a
// formula.
std::string TsvValue(std::string_view text);

}  // namespace starmoe
