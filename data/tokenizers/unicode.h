#pragma once

// Properties of characters, letter case and normal forms. Text must be valid UTF-8.

#include <string>
#include <string_view>

namespace starmoe {

bool IsWhitespace(char32_t code);
bool IsWordCharacter(char32_t code);
bool IsControl(char32_t code);  // Includes format and private-use characters.
bool IsNonspacingMark(char32_t code);

// Lowers one character at a time, so a final sigma is not special.
std::string Lowercase(std::string_view text);

struct NormalForm {
  bool composed;
  bool compatible;
};

std::string Normalize(std::string_view text, NormalForm form);

}  // namespace starmoe
