#include "data/core/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace starmoe {
namespace {

// The bytes that begin a character which the text fails to finish, or else one.
size_t UnfinishedSize(std::string_view text) {
  for (size_t size = std::min<size_t>(3, text.size()); size > 1; --size) {
    if (CharacterSize(std::string(text.substr(0, size)) + "\x80\x80") > 0) return size;
  }
  return 1;
}

}  // namespace

size_t CharacterSize(std::string_view text) {
  int32_t code = 0;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  return std::max<ptrdiff_t>(0, utf8proc_iterate(bytes, std::ssize(text), &code));
}

size_t ValidUtf8Size(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const size_t next = IsAscii(text[size]) ? 1 : CharacterSize(text.substr(size));
    if (next == 0) break;
    size += next;
  }
  return size;
}

std::string ReplaceInvalidUtf8(std::string_view text) {
  std::string valid;
  while (true) {
    const size_t size = ValidUtf8Size(text);
    valid += text.substr(0, size);
    text.remove_prefix(size);
    if (text.empty()) return valid;
    valid += kReplacementCharacter;
    text.remove_prefix(UnfinishedSize(text));
  }
}

char32_t TakeLast(std::string_view& text) {
  size_t start = text.size() - 1;
  while (ContinuesCharacter(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return TakeFirst(last);
}

void AppendWide(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes;
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, ContinuesCharacter);
}

}  // namespace starmoe
