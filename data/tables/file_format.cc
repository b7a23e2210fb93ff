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
  return known == kFormats.end() ? kProse : known->second;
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

bool IsBareName(const std::string& cell) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("_.-", c); };
  return !cell.empty() && (absl::ascii_isalpha(cell.front()) || cell.front() == '_') &&
         cell.back() != '.' && std::ranges::all_of(cell, fits);
}

bool StartsWithHeader(absl::string_view text, const std::string& column) {
  text = absl::StripLeadingAsciiWhitespace(text);
  text = text.substr(0, text.find_first_of("\r\n"));
  Cells names = SplitAtAnySeparator({text.data(), text.size()});
  if (names.size() < 2) return false;
  std::erase(names, "");  // pandas gives its index no name.
  const auto is_column = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, column);
  };
  return std::ranges::any_of(names, is_column) ||
         (names.size() > 1 && std::ranges::all_of(names, IsBareName));
}

}  // namespace

FileFormat FormatOf(const Path& file, const std::string& encoding, const std::string& column) {
  const FileFormat named = FormatByExtension(file);
  // A page header's first field follows Parquet's magic bytes.
  if (named == FileFormat::kParquet || InputFile(file).Read().starts_with("PAR1\x15")) {
    return FileFormat::kParquet;
  }
  const std::string start = TextFile(file, encoding).ReadBlock();
  if (StartsWithJson(start) || StartsWithinJsonLines(start)) return FileFormat::kJson;
  if (named != FileFormat::kProse) return named;
  return StartsWithHeader(start, column) ? FileFormat::kDelimited : FileFormat::kProse;
}

bool HasRecordsExtension(const Path& file) {
  const FileFormat format = FormatByExtension(file);
  return format == FileFormat::kParquet || format == FileFormat::kJson;
}

}  // namespace starmoe
