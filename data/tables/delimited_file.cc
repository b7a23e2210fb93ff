#include "data/tables/delimited_file.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "data/core/input_file.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

constexpr size_t kLastLineForHeader = 20;

bool IsBlank(const std::string& text) { return Trimmed(text).empty(); }

bool Consume(std::string_view& text, char character) {
  if (!text.starts_with(character)) return false;
  text.remove_prefix(1);
  return true;
}

// The separator is a tab if the header has any, and otherwise the commoner of comma and semicolon.
// With one column, the extension decides.
char SeparatorOf(const std::string& header, const Path& file) {
  const auto commas = std::ranges::count(header, ','), semicolons = std::ranges::count(header, ';');
  if (absl::StrContains(header, '\t')) return '\t';
  if (commas + semicolons > 0) return commas >= semicolons ? ',' : ';';
  return ContentExtension(file) == ".csv" ? ',' : '\t';
}

}  // namespace

RowValues SplitAtAnySeparator(std::string_view line) {
  RowValues names =
      absl::StrSplit(absl::string_view(line.data(), line.size()), absl::ByAnyChar(",;\t"));
  for (std::string& name : names) std::erase(name, '"');
  return names;
}

DelimitedFile::DelimitedFile(const Path& file, const std::string& encoding,
                             const CountWanted& count_wanted)
    : DelimitedFile(file, encoding) {
  if (const std::string title = ReadHeader(count_wanted); !title.empty()) {
    Warn("{}: this is the header, so what is above it is left out: {}", Location(), Shown(title));
  }
  if (separator_ != '\t' || line_.starts_with('"')) return;
  DelimitedFile trial(file, encoding);
  trial.ReadHeader(count_wanted);
  heeds_quotes_ = trial.QuotesItsValues();
}

std::string DelimitedFile::ReadHeader(const CountWanted& count_wanted) {
  while (lines_.size() < kLastLineForHeader && ReadAhead()) {
  }
  int64_t most = -1, header = 0;
  for (size_t i = 0; i < std::min(lines_.size(), kLastLineForHeader); ++i) {
    const int64_t count = IsBlank(lines_[i]) ? -1 : count_wanted(SplitAtAnySeparator(lines_[i]));
    if (count <= most) continue;
    most = count;
    header = static_cast<int64_t>(i) + 1;
  }
  std::string title;
  while (TakeLine() && (line_number_ < header || IsBlank(line_))) title += line_ + "\n";
  if (IsBlank(line_)) return "";
  separator_ = SeparatorOf(line_, text_.path());
  names_ = SplitRow();
  return std::string(Trimmed(title));
}

// Spreadsheets and pandas quote a TSV's values as a CSV's. To most other programs a quote is text.
// The first row that only one of the two kinds could have written decides.
bool DelimitedFile::QuotesItsValues() {
  const auto is_row_by_itself = [&](absl::string_view line) {
    return line.empty() || std::ranges::count(line, '\t') + 1 == std::ssize(names_);
  };
  std::string ambiguous;
  try {
    while (const std::optional<RowValues> values = Next()) {
      if (saw_stray_quote_) return false;
      const std::string row = absl::StrJoin(*values, "\t");
      const std::vector<absl::string_view> lines = absl::StrSplit(row, '\n');
      if (!std::ranges::all_of(lines, is_row_by_itself)) return true;
      if (lines.size() > 1 && ambiguous.empty()) ambiguous = Location();
    }
  } catch (const Error&) {
    return false;  // If the fault is not in the quotes, it will be met again.
  }
  if (ambiguous.empty()) return true;
  Reject(
      "{}: this could be one row with a quoted text of several lines, or several rows; save the "
      "file as CSV or JSON lines",
      ambiguous);
}

std::optional<RowValues> DelimitedFile::Next() {
  while (TakeLine()) {
    // pandas quotes an empty text that is alone in its row, to tell it from a blank line.
    const bool is_lone_text = names_.size() == 1 && line_.starts_with('"');
    RowValues values = SplitRow();
    if (!is_lone_text && std::ranges::all_of(values, IsBlank)) continue;
    if (values.size() == names_.size()) return values;
    Reject(
        "{}: expected {} columns as in the header, found {}; a text that holds {} must be in "
        "double quotes",
        Location(), names_.size(), values.size(),
        values.size() > names_.size() ? Shown({&separator_, 1}) : "a line break");
  }
  return std::nullopt;
}

std::string DelimitedFile::Location() const {
  return fmt::format("{}:{}", text_.path().string(), row_line_number_);
}

// TextFile mends CRLF. Old Macs end lines in CR, and Python's csv on Windows often in CR CR LF.
bool DelimitedFile::ReadAhead() {
  std::string line;
  if (!text_.ReadLine(line)) return false;
  if (text_.lines_read() == 1) lines_end_in_cr_ = absl::StrContains(line, '\r');
  if (!lines_end_in_cr_) {
    lines_.push_back(std::move(line));
    return true;
  }
  if (line.ends_with('\r')) line.pop_back();
  for (const absl::string_view part : absl::StrSplit(line, '\r')) lines_.emplace_back(part);
  return true;
}

bool DelimitedFile::TakeLine() {
  if (lines_.empty() && !ReadAhead()) return false;
  line_ = std::move(lines_.front());
  lines_.pop_front();
  ++line_number_;
  return true;
}

RowValues DelimitedFile::SplitRow() {
  row_line_number_ = line_number_;
  RowValues values;
  std::string_view rest = line_;
  do {
    if (heeds_quotes_ && Consume(rest, '"')) {
      values.push_back(TakeQuotedValue(rest));
    } else {
      const std::string& value = values.emplace_back(rest.substr(0, rest.find(separator_)));
      rest.remove_prefix(value.size());
      saw_stray_quote_ |= absl::StrContains(value, '"');
    }
  } while (Consume(rest, separator_));
  return values;
}

std::string DelimitedFile::TakeQuotedValue(std::string_view& rest) {
  std::string value;
  while (true) {
    const size_t quote = rest.find('"');
    value += rest.substr(0, quote);
    if (quote == std::string_view::npos) {
      if (value.size() > kMostRecordBytes || !TakeLine()) {
        Reject("{}: a quote opens here and is never closed", Location());
      }
      value += '\n';
      rest = line_;
      continue;
    }
    rest.remove_prefix(quote + 1);
    if (!Consume(rest, '"')) break;
    value += '"';
  }
  if (rest.empty() || rest[0] == separator_) return value;
  Reject("{}: text follows the quote that closes {}; within quotes, write a quote twice",
         Location(), Shown(value));
}

}  // namespace starmoe
