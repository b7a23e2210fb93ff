#include "data/glue/delimited_rows.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "data/core/input_file.h"
#include "data/glue/cells.h"
#include "data/text/text_file.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

constexpr int64_t kLastLineForHeader = 20;

// TextFile mends CRLF. Old Macs end lines in CR, and Python's csv on Windows often in CR CR LF.
std::string ReadText(const Path& file) {
  TextFile reader(file);
  std::string text;
  for (std::string block; !(block = reader.ReadBlock()).empty();) text += block;
  const size_t first_end = text.find_first_of("\r\n");
  if (first_end == std::string::npos || text[first_end] == '\n') return text;
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

bool IsBlank(const Cells& cells) {
  return std::ranges::all_of(cells, [](const std::string& cell) { return Trimmed(cell).empty(); });
}

// A place in a file's text, and a way to read on from there.
struct Cursor {
  // The next row. Sets `fault`, and stops, if its quotes are malformed.
  Cells TakeRow() {
    Cells cells;
    do {
      cells.push_back(heeds_quotes && rest.starts_with('"') ? TakeQuoted() : TakePlain());
    } while (fault.empty() && Skip(separator));
    if (fault.empty() && Skip('\n')) ++line;
    return cells;
  }

  std::string TakePlain() {
    size_t size = 0;
    while (size < rest.size() && rest[size] != separator && rest[size] != '\n') ++size;
    std::string cell(rest.substr(0, size));
    rest.remove_prefix(size);
    return cell;
  }

  std::string TakeQuoted() {
    std::string cell;
    for (Skip('"');; cell += '"') {
      const size_t quote = rest.find('"');
      if (quote == std::string_view::npos) {
        fault = "a quote opens here and is never closed";
        return cell;
      }
      cell += rest.substr(0, quote);
      rest.remove_prefix(quote + 1);
      if (!Skip('"')) break;
    }
    if (rest.empty() || rest[0] == separator || rest[0] == '\n') {
      line += std::ranges::count(cell, '\n');
    } else {
      fault = fmt::format(
          "text follows the quote that closes {}; within quotes, write a quote twice", Shown(cell));
    }
    return cell;
  }

  bool Skip(char character) {
    if (!rest.starts_with(character)) return false;
    rest.remove_prefix(1);
    return true;
  }

  std::string_view rest;
  int64_t line = 1;
  char separator = ',';
  bool heeds_quotes = true;
  std::string fault;
};

// The line and separator that give the most of the schema's columns, so that a title which happens
// to be a column's name loses. If none gives any, the first line, for the message.
Cursor FindHeader(std::string_view text, std::string_view separators, const Schema& schema) {
  Cursor best{.rest = text, .separator = separators[0]};
  std::tuple<int64_t, int64_t, size_t> best_rank(-1, 0, 0);
  for (int64_t line = 1; line <= kLastLineForHeader; ++line) {
    for (const char separator : separators) {
      const Cursor start{.rest = text, .line = line, .separator = separator};
      const Cells names = Cursor(start).TakeRow();
      const std::tuple rank(CountColumns(names, schema), -line, names.size());
      if (IsBlank(names) || rank <= best_rank) continue;
      best = start;
      best_rank = rank;
    }
    const size_t end = text.find('\n');
    if (end == std::string_view::npos) break;
    text.remove_prefix(end + 1);
  }
  return best;
}

// All of the rows, or the first fault.
struct Reading {
  std::vector<std::pair<int64_t, Cells>> rows;  // With their first lines.
  std::string fault;
  int64_t fault_line = 0;
};

Reading ReadOn(Cursor cursor, size_t width) {
  Reading reading;
  while (!cursor.rest.empty()) {
    const int64_t line = cursor.line;
    // pandas quotes an empty text that is alone in its row, to tell it from a blank line.
    const bool is_lone_text = width == 1 && cursor.rest.starts_with('"');
    Cells cells = cursor.TakeRow();
    if (!cursor.fault.empty()) return {.fault = cursor.fault, .fault_line = cursor.line};
    if (IsBlank(cells) && !is_lone_text) continue;
    if (cells.size() != width) {
      const std::string advice =
          fmt::format("; a text that holds {} must be in double quotes",
                      cells.size() > width ? Shown({&cursor.separator, 1}) : "a line break");
      return {.fault = fmt::format("expected {} columns as in the header, found {}{}", width,
                                   cells.size(), advice),
              .fault_line = line};
    }
    reading.rows.emplace_back(line, std::move(cells));
  }
  return reading;
}

// Spreadsheets and pandas quote a TSV's cells as a CSV's. To most other programs a quote is text.
Reading ReadTabSeparated(Cursor cursor, size_t width, const Path& file) {
  Reading quoted = ReadOn(cursor, width);
  cursor.heeds_quotes = false;
  Reading plain = ReadOn(cursor, width);
  if (!plain.fault.empty()) {
    const bool quoted_gets_further = quoted.fault.empty() || quoted.fault_line > plain.fault_line;
    return quoted_gets_further ? std::move(quoted) : std::move(plain);
  }
  if (!quoted.fault.empty()) return plain;
  const auto spans_lines = [](const std::string& cell) { return cell.find('\n') != cell.npos; };
  for (const auto& [line, cells] : quoted.rows) {
    if (std::ranges::none_of(cells, spans_lines)) continue;
    Reject(
        "{}:{}: this could be one row with a quoted text of several lines, or several rows; "
        "save the file as CSV or JSON lines",
        file.string(), line);
  }
  // A program that quotes leaves no quote in an unquoted cell.
  const auto has_bare_quote = [](const std::string& cell) {
    return !cell.starts_with('"') && cell.find('"') != cell.npos;
  };
  for (const auto& [line, cells] : plain.rows) {
    if (std::ranges::any_of(cells, has_bare_quote)) return plain;
  }
  return quoted;
}

}  // namespace

std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema) {
  const std::string text = ReadText(file);
  if (Trimmed(text).empty()) return {};
  const auto location = [&](int64_t line) { return fmt::format("{}:{}", file.string(), line); };
  // The first is taken for a single column.
  const char* separators = ContentExtension(file) == ".csv" ? ",;\t" : "\t,;";
  Cursor cursor = FindHeader(text, separators, schema);
  const int64_t header_line = cursor.line;
  const std::string_view title = Trimmed({text.data(), text.size() - cursor.rest.size()});
  const bool is_surely_quoted = cursor.separator != '\t' || cursor.rest.starts_with('"');
  Cells names = cursor.TakeRow();
  if (!cursor.fault.empty()) Reject("{}: {}", location(cursor.line), cursor.fault);
  const Header header(std::move(names), schema, location(header_line));
  if (!title.empty()) {
    Warn("{}: this is the header, so what is above it is left out: {}", location(header_line),
         Shown(title));
  }
  const size_t width = header.names().size();
  Reading reading =
      is_surely_quoted ? ReadOn(cursor, width) : ReadTabSeparated(cursor, width, file);
  if (!reading.fault.empty()) Reject("{}: {}", location(reading.fault_line), reading.fault);
  std::vector<Row> rows;
  rows.reserve(reading.rows.size());
  for (auto& [line, cells] : reading.rows) {
    rows.push_back(header.Take(std::move(cells), location(line)));
  }
  return rows;
}

}  // namespace starmoe
