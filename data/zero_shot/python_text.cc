#include "data/zero_shot/python_text.h"

#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include <array>
#include <charconv>

namespace starmoe::python {
namespace {

// Takes the first character off the text.
int32_t Pop(std::string_view& text) {
  int32_t character = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : 0xfffd;
}

std::string Encoded(int32_t character) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(character, bytes.data())};
}

bool IsSpace(int32_t character) {
  const utf8proc_property_t& is = *utf8proc_get_property(character);
  return is.category == UTF8PROC_CATEGORY_ZS || is.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         is.bidi_class == UTF8PROC_BIDI_CLASS_B || is.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

// What follows a backslash.
std::string PopEscape(std::string_view& text) {
  const int32_t kind = Pop(text);
  const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  if (digits == 0)
    return Encoded(kind == 'n' ? '\n' : kind == 't' ? '\t' : kind == 'r' ? '\r' : kind);
  const std::string_view number = text.substr(0, digits);
  text.remove_prefix(number.size());
  int32_t character = 0xfffd;
  std::from_chars(number.begin(), number.end(), character, 16);
  return Encoded(character);
}

}  // namespace

int64_t Length(std::string_view text) {
  int64_t length = 0;
  for (; !text.empty(); ++length) Pop(text);
  return length;
}

std::string_view Strip(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && IsSpace(Pop(rest));) text = rest;
  return StripEnd(text);
}

std::string_view StripEnd(std::string_view text) {
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (!IsSpace(Pop(rest))) kept = text.size() - rest.size();
  }
  return text.substr(0, kept);
}

std::string Capitalize(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    result += Encoded(result.empty() ? utf8proc_totitle(Pop(text)) : utf8proc_tolower(Pop(text)));
  }
  return result;
}

// It differs from JSON only in its strings.
nlohmann::json ParseLiteral(std::string_view text) {
  std::string as_json;
  while (!text.empty()) {
    const int32_t quote = Pop(text);
    if (quote != '\'' && quote != '"') {
      as_json += Encoded(quote);
      continue;
    }
    std::string content;
    for (int32_t next = 0; !text.empty() && (next = Pop(text)) != quote;) {
      content += next == '\\' && !text.empty() ? PopEscape(text) : Encoded(next);
    }
    as_json += nlohmann::json(content).dump();
  }
  return nlohmann::json::parse(as_json);
}

}  // namespace starmoe::python
