#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace starmoe {

// GPT-2's alphabet, which spells each byte as a printable character.

// Writes to `spelling`, which has room for twice the bytes. Returns the size used.
size_t SpellBytes(std::string_view bytes, char* spelling);

// The bytes that a spelling stands for; nothing if a character is outside the alphabet.
std::optional<std::string> SpelledBytes(std::string_view spelling);

}  // namespace starmoe
