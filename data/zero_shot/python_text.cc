#include "data/zero_shot/python_text.h"

#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include <charconv>

#include "data/core/utf8.h"
#include "engine/io/json_file.h"

namespace starmoe::python {
namespace {

bool IsSpace(char32_t code) {
  const utf8proc_property_t& is = *utf8proc_get_property(static_cast<int32_t>(code));
  return is.category == UTF8PROC_CATEGORY_ZS || is.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         is.bidi_class == UTF8PROC_BIDI_CLASS_B || is.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

// Reads the escape that follows a backslash.
char32_t TakeEscape(std::string_view& text) {
  const char32_t kind = TakeFirst(text);
  const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  if (digits == 0) return kind == 'n' ? '\n' : kind == 't' ? '\t' : kind == 'r' ? '\r' : kind;
  const std::string_view number = text.substr(0, digits);
  uint32_t code = 0xfffd;
  text.remove_prefix(std::from_chars(number.begin(), number.end(), code, 16).ptr - number.begin());
  return code;
}

}  // namespace

std::string_view Strip(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && IsSpace(TakeFirst(rest));) text = rest;
  return StripEnd(text);
}

std::string_view StripEnd(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && IsSpace(TakeLast(rest));) text = rest;
  return text;
}

std::string Capitalize(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto code = static_cast<int32_t>(TakeFirst(text));
    Append(result.empty() ? utf8proc_totitle(code) : utf8proc_tolower(code), result);
  }
  return result;
}

// A Python literal differs from JSON only in its strings.
nlohmann::json ParseLiteral(std::string_view text) {
  std::string as_json;
  while (!text.empty()) {
    const char32_t quote = TakeFirst(text);
    if (quote != '\'' && quote != '"') {
      Append(quote, as_json);
      continue;
    }
    std::string content;
    for (char32_t next = 0; !text.empty() && (next = TakeFirst(text)) != quote;) {
      Append(next == '\\' && !text.empty() ? TakeEscape(text) : next, content);
    }
    as_json += nlohmann::json(content).dump();
  }
  if (IsNestedTooDeeply(as_json)) Reject("a list is nested deeper than {} levels", kDeepestJson);
  return nlohmann::json::parse(as_json);
}

}  // namespace starmoe::python
