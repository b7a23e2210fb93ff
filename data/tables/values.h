#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The values in one row of a table, as text.

namespace starmoe {

using RowValues = std::vector<std::string>;

// Strips whitespace, and any byte-order mark, from both ends.
std::string_view Trimmed(std::string_view value);

// Trims a value and puts it in lower case, which is how names are compared.
std::string Folded(std::string_view value);

// Parses a finite decimal number; nothing if the value is not one.
std::optional<double> NumberIn(std::string_view value);

// Formats a value for a message: in quotes, on one line, and cut short if it is long.
std::string Shown(std::string_view value);

// These list the first few for a message, and say how many more there are. Columns are quoted.
std::string ListedLabels(const std::vector<std::string>& labels, size_t most = 8);
std::string ListedColumns(RowValues names);

// The places of a name in a header, in any letter case. An exact spelling outranks the others.
std::vector<size_t> ColumnsNamed(const RowValues& names, const std::string& name);

// The column of that name, if there is any. Rejects a header that has the name twice.
std::optional<size_t> FindColumn(const RowValues& names, const std::string& name,
                                 const std::string& location);

// Formats a value for a TSV: quoted if need be, and after an apostrophe if a spreadsheet would take
// it for a formula.
std::string TsvValue(std::string_view text);

}  // namespace starmoe
