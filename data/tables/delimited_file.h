#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "data/core/text_file.h"
#include "data/tables/values.h"

namespace starmoe {

// A first look at a possible header: its parts between commas, semicolons and tabs, less quotes.
RowValues SplitAtAnySeparator(std::string_view line);

// Streams the rows of a CSV or TSV as people save them. Lines above the header and blank rows are
// left out.
class DelimitedFile {
 public:
  // The header is the line, of the first 20, with the most of the columns that are wanted.
  using CountWanted = std::function<int64_t(const RowValues& names)>;

  DelimitedFile(const Path& file, const std::string& encoding, const CountWanted& count_wanted);

  // The header's values; none if the file is blank.
  const RowValues& names() const { return names_; }

  // Rejects a row of another width than the header's, and malformed quotes.
  std::optional<RowValues> Next();

  // "file:line" of the row last read, or at first of the header.
  std::string Location() const;

  int64_t stored_bytes_read() const { return text_.stored_bytes_read(); }

 private:
  // Reads the header, and leaves the quoting to be settled.
  DelimitedFile(const Path& file, const std::string& encoding) : text_(file, encoding) {}
  std::string ReadHeader(const CountWanted& count_wanted);  // Returns the title above it.

  // Reads on, to tell whether the program that wrote a TSV quoted its values.
  bool QuotesItsValues();

  bool ReadAhead();      // Adds to `lines_`; false at the end of the file.
  bool TakeLine();       // Moves the first of `lines_` to `line_`.
  RowValues SplitRow();  // Splits `line_`, and further lines if a quoted value goes on.
  std::string TakeQuotedValue(std::string_view& rest);

  TextFile text_;
  std::deque<std::string> lines_;
  bool lines_end_in_cr_ = false;
  std::string line_;
  int64_t line_number_ = 0, row_line_number_ = 0;

  char separator_ = ',';
  bool heeds_quotes_ = true;
  bool saw_stray_quote_ = false;  // An unquoted value has had a quote in it.
  RowValues names_;
};

}  // namespace starmoe
