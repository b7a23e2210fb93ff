#pragma once

#include <optional>
#include <string>
#include <string_view>

// The text of one cell of a table.

namespace starmoe {

// Without the whitespace, and any byte-order mark, at either end.
std::string_view Trimmed(std::string_view cell);

// Trimmed and in lower case: what names are compared by.
std::string Folded(std::string_view cell);

// A finite decimal number.
std::optional<double> NumberIn(std::string_view cell);

// For a message: in quotes, on one line, and cut short if it is long.
std::string Shown(std::string_view cell);

// For a TSV: quoted if it must be, and after an apostrophe if a spreadsheet would take it for a
// formula.
std::string TsvCell(std::string_view text);

}  // namespace starmoe
