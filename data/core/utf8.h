#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace starmoe {

constexpr bool IsAscii(char byte) { return (byte & 0x80) == 0; }
constexpr bool ContinuesCharacter(char byte) { return (byte & 0xc0) == 0x80; }

// The last offset, up to `offset`, at which valid text can be cut between characters.
constexpr size_t CharacterStart(std::string_view text, size_t offset) {
  while (offset > 0 && offset < text.size() && ContinuesCharacter(text[offset])) --offset;
  return offset;
}

// The bytes in the first character of non-empty text, or 0 if it is incomplete or not UTF-8.
size_t CharacterSize(std::string_view text);

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
inline constexpr std::string_view kReplacementCharacter = "\ufffd";

// The bytes before the first that is not part of a UTF-8 character.
size_t ValidUtf8Size(std::string_view text);

// Puts U+FFFD in place of each stray byte and each unfinished character, as Python and Rust do.
std::string ReplaceInvalidUtf8(std::string_view text);

// All that follows takes valid UTF-8.

// TakeLast and TakeFirst each remove a character from text that is not empty.
char32_t TakeLast(std::string_view& text);
inline char32_t TakeFirst(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t size = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  char32_t code = size == 1 ? lead : lead & (0x7f >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[i] & 0x3f);
  text.remove_prefix(size);
  return code;
}

void AppendWide(char32_t code, std::string& text);
inline void Append(char32_t code, std::string& text) {
  code < 0x80 ? text.push_back(static_cast<char>(code)) : AppendWide(code, text);
}

size_t CountCharacters(std::string_view text);

}  // namespace starmoe
