#include "data/tables/file_format.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <vector>

#include "data/core/input_file.h"
#include "data/core/text_file.h"
#include "data/tables/delimited_file.h"

namespace starmoe {
namespace {

FileFormat FormatByExtension(const Path& file) {
  using enum FileFormat;
  static const std::map<std::string, FileFormat> kFormats = {
      {".parquet", kParquet}, {".jsonl", kJson},    {".ndjson", kJson},
      {".json", kJson},       {".csv", kDelimited}, {".tsv", kDelimited}};
  const auto known = kFormats.find(ContentExtension(file));
  if (known != kFormats.end()) return known->second;
  // The parts of a table, such as a.csv.001, have no header to tell them by.
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(file.filename().string()), absl::ByAnyChar(".-"));
  const auto is_table = [](const std::string& word) { return word == "csv" || word == "tsv"; };
  const bool is_prose = ContentExtension(file) == ".txt" || ContentExtension(file) == ".md";
  return !is_prose && std::any_of(words.begin() + 1, words.end(), is_table) ? kDelimited : kProse;
}

// Python's printed dicts count too, so that they are refused and not trained on.
bool StartsWithJson(absl::string_view text) {
  const auto consume = [&](absl::string_view token) {
    text = absl::StripLeadingAsciiWhitespace(text);
    return absl::ConsumePrefix(&text, token);
  };
  const bool in_array = consume("["), in_object = consume("{");
  return ((in_array || in_object) && consume("\"")) || (in_object && consume("'"));
}

// `split --bytes` leaves the end of a record at the start of each part.
bool StartsWithinJsonLines(absl::string_view text) {
  const size_t end = text.find('\n');
  return end != text.npos && end > 0 && absl::StartsWith(text.substr(end - 1), "}\n{\"");
}

// Excel's "Text (Tab delimited)" is called .txt, and its columns' names may be anything.
bool StartsWithTabbedRows(absl::string_view text) {
  constexpr size_t kRows = 3;
  const std::vector<absl::string_view> lines = absl::StrSplit(text, absl::MaxSplits('\n', kRows));
  const auto tabs = [](absl::string_view line) {
    return std::ranges::count(absl::StripLeadingAsciiWhitespace(line), '\t');
  };
  return lines.size() >= kRows && tabs(lines[0]) > 0 && tabs(lines[1]) == tabs(lines[0]) &&
         tabs(lines[2]) == tabs(lines[0]);
}

bool IsBareName(absl::string_view value) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("_.-", c); };
  return !value.empty() && (absl::ascii_isalpha(value.front()) || value.front() == '_') &&
         value.back() != '.' && std::ranges::all_of(value, fits);
}

bool StartsWithHeader(absl::string_view text, const std::string& column) {
  text = absl::StripLeadingAsciiWhitespace(text);
  text = text.substr(0, text.find_first_of("\r\n"));
  RowValues names = SplitAtAnySeparator({text.data(), text.size()});
  if (names.size() < 2) return false;
  std::erase(names, "");  // pandas gives its index no name.
  const auto is_column = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, column);
  };
  if (std::ranges::any_of(names, is_column)) return true;
  if (names.size() > 1 && std::ranges::all_of(names, IsBareName)) return true;
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return std::ranges::any_of(names, is_column) && std::ranges::all_of(names, IsBareName);
}

}  // namespace

FileFormat FormatOf(const Path& file, const std::string& encoding, const std::string& column) {
  const FileFormat named = FormatByExtension(file);
  // A page header's first field follows Parquet's magic bytes.
  if (named == FileFormat::kParquet || InputFile(file).Read().starts_with("PAR1\x15")) {
    return FileFormat::kParquet;
  }
  TextFile text(file, encoding);
  std::string start = text.ReadBlock();
  if (start.size() < InputFile::kBlockBytes / 8) start += text.ReadBlock();  // Held-back bytes.
  if (StartsWithJson(start) || StartsWithinJsonLines(start)) return FileFormat::kJson;
  if (named != FileFormat::kProse) return named;
  const bool is_table = StartsWithHeader(start, column) || StartsWithTabbedRows(start);
  return is_table ? FileFormat::kDelimited : FileFormat::kProse;
}

bool HasRecordsExtension(const Path& file) {
  const FileFormat format = FormatByExtension(file);
  return format == FileFormat::kParquet || format == FileFormat::kJson;
}

}  // namespace starmoe
