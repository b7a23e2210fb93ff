#include "data/tokenizers/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "data/core/utf8.h"

namespace starmoe {
namespace {

utf8proc_category_t Category(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering of marks takes quadratic time.
void Decompose(std::string_view text, bool compatible, std::vector<int32_t>& codes) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::array<int32_t, 18> parts;  // U+FDFA has the longest decomposition.
  codes.clear();
  while (!text.empty()) {
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(TakeFirst(text)), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto start = codes.begin(); start != codes.end();) {
    start = std::find_if(start, codes.end(), CombiningClass);
    const auto end = std::find_if_not(start, codes.end(), CombiningClass);
    if (end - start > 1) std::ranges::stable_sort(start, end, {}, CombiningClass);
    start = end;
  }
}

void AppendComposed(std::span<int32_t> codes, std::string& text) {
  // This character composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
  constexpr int32_t kJungseongOYae = 0x11a7;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  while (!codes.empty()) {
    const auto size = std::find(codes.begin() + 1, codes.end(), kJungseongOYae) - codes.begin();
    for (const int32_t code : codes.first(utf8proc_normalize_utf32(codes.data(), size, options))) {
      Append(code, text);
    }
    codes = codes.subspan(size);
  }
}

}  // namespace

bool IsWhitespace(char32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  return Category(code) >= UTF8PROC_CATEGORY_ZS && Category(code) <= UTF8PROC_CATEGORY_ZP;
}

bool IsWordCharacter(char32_t code) {
  const utf8proc_category_t category = Category(code);
  const bool joiner = code == 0x200c || code == 0x200d;
  const bool enclosed_letter = (code >= 0x24b6 && code <= 0x24e9) ||
                               (code >= 0x1f130 && code <= 0x1f189 && (code - 0x1f130) % 32 < 26);
  // Letters, marks, and numbers that are digits or letters.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

bool IsControl(char32_t code) {
  return code < 0x7f ? code < ' ' : Category(code) >= UTF8PROC_CATEGORY_CC;
}

bool IsNonspacingMark(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_MN; }

std::string Lowercase(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  while (!text.empty()) {
    const char32_t code = TakeFirst(text);
    if (code < 0x80) {
      Append(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code, lower);
    } else if (code == U'İ') {
      lower += "i\u0307";  // The one character that becomes two.
    } else {
      Append(utf8proc_tolower(static_cast<int32_t>(code)), lower);
    }
  }
  return lower;
}

std::string Normalize(std::string_view text, NormalForm form) {
  std::string normal;
  normal.reserve(text.size());
  std::vector<int32_t> codes;
  for (auto done = text.begin(); done != text.end();) {
    // ASCII stays as it is, but for a character that marks follow.
    auto start = std::find_if_not(done, text.end(), IsAscii);
    const auto end = std::find_if(start, text.end(), IsAscii);
    if (start != done) --start;
    normal.append(done, start);
    Decompose({start, end}, form.compatible, codes);
    if (form.composed) {
      AppendComposed(codes, normal);
    } else {
      for (const int32_t code : codes) Append(code, normal);
    }
    done = end;
  }
  return normal;
}

}  // namespace starmoe
