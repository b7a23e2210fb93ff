#pragma once

#include <cstddef>
#include <string_view>

namespace starmoe {

constexpr bool ContinuesCharacter(char byte) { return (byte & 0xc0) == 0x80; }

// The last offset, up to `offset`, at which valid text can be cut between characters.
constexpr size_t CharacterStart(std::string_view text, size_t offset) {
  while (offset > 0 && offset < text.size() && ContinuesCharacter(text[offset])) --offset;
  return offset;
}

// The bytes in the first character of non-empty text, or 0 if it is incomplete or not UTF-8.
constexpr size_t CharacterSize(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < size) return 0;
  // The second byte rules out overlong forms, surrogates and what lies past U+10FFFF.
  const auto second = static_cast<unsigned char>(text[1]);
  if (second < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return 0;
  if (second > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return 0;
  for (size_t i = 2; i < size; ++i) {
    if (!ContinuesCharacter(text[i])) return 0;
  }
  return size;
}

}  // namespace starmoe
