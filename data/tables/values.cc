#include "data/tables/values.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "data/core/utf8.h"
#include "data/tokenizers/unicode.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

bool IsInvisible(char32_t code) { return IsWhitespace(code) || code == U'\ufeff'; }

}  // namespace

std::string_view Trimmed(std::string_view value) {
  for (auto rest = value; !rest.empty() && IsInvisible(TakeFirst(rest));) value = rest;
  for (auto rest = value; !rest.empty() && IsInvisible(TakeLast(rest));) value = rest;
  return value;
}

std::string Folded(std::string_view value) { return Lowercase(Trimmed(ReplaceInvalidUtf8(value))); }

std::optional<double> NumberIn(std::string_view value) {
  if (value.starts_with('+') && !value.starts_with("+-")) value.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  const bool is_whole = error == std::errc() && end == value.data() + value.size();
  return is_whole && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::string Shown(std::string_view value) {
  constexpr size_t kMaxBytes = 60;
  const std::string start(value.substr(0, CharacterStart(value, kMaxBytes)));
  return "'" + absl::StrReplaceAll(start, {{"\n", "\\n"}, {"\r", "\\r"}, {"\t", "\\t"}}) +
         (start.size() < value.size() ? "...'" : "'");
}

std::string ListedLabels(const std::vector<std::string>& labels, size_t most) {
  const std::string first =
      absl::StrJoin(std::span(labels).first(std::min(most, labels.size())), ", ");
  return labels.size() > most ? fmt::format("{} and {} more", first, labels.size() - most) : first;
}

std::string ListedColumns(RowValues names) {
  for (std::string& name : names) name = Shown(name);
  return ListedLabels(names, /*most=*/30);
}

std::vector<size_t> ColumnsNamed(const RowValues& names, const std::string& name) {
  const std::string folded = Folded(name);
  std::vector<size_t> exact, similar;
  for (size_t i = 0; i < names.size(); ++i) {
    if (Folded(names[i]) == folded) (names[i] == name ? exact : similar).push_back(i);
  }
  return exact.empty() ? similar : exact;
}

std::optional<size_t> FindColumn(const RowValues& names, const std::string& name,
                                 const std::string& location) {
  const std::vector<size_t> columns = ColumnsNamed(names, name);
  if (columns.size() > 1) {
    Reject("{}: columns {} and {} are both named {}", location, columns[0] + 1, columns[1] + 1,
           Shown(names[columns[0]]));
  }
  return columns.empty() ? std::nullopt : std::optional(columns[0]);
}

std::string TsvValue(std::string_view text) {
  const std::string_view visible = Trimmed(text);
  const bool is_formula =
      visible.size() > 1 && visible.find_first_of("=+-@") == 0 && !NumberIn(visible);
  std::string value = (is_formula ? "'" : "") + std::string(text);
  if (value.find_first_of("\t\n\r\"") == std::string::npos) return value;
  return '"' + absl::StrReplaceAll(value, {{"\"", "\"\""}}) + '"';
}

}  // namespace starmoe
