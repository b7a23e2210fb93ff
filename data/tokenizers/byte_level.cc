#include "data/tokenizers/byte_level.h"

#include <array>
#include <cstdint>

#include "data/core/utf8.h"

namespace starmoe {
namespace {

struct Alphabet {
  std::array<char16_t, 256> code_of_byte{};
  std::array<int16_t, 512> byte_of_code{};
};

// Printable Latin-1 stands for itself, and the other bytes take the characters from U+0100 on.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  char16_t spare = 0x100;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    alphabet.code_of_byte[byte] = printable ? byte : spare++;
    alphabet.byte_of_code[alphabet.code_of_byte[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

size_t SpellBytes(std::string_view bytes, char* spelling) {
  size_t size = 0;
  for (const unsigned char byte : bytes) {
    const char16_t code = kAlphabet.code_of_byte[byte];
    if (code >= 0x80) spelling[size++] = static_cast<char>(0xc0 | code >> 6);
    spelling[size++] = static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3f));
  }
  return size;
}

std::optional<std::string> SpelledBytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const char32_t code = TakeFirst(spelling);
    if (code >= kAlphabet.byte_of_code.size() || kAlphabet.byte_of_code[code] < 0) return {};
    bytes += static_cast<char>(kAlphabet.byte_of_code[code]);
  }
  return bytes;
}

}  // namespace starmoe
