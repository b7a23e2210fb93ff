#include "recipes/routes/token_pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "data/core/utf8.h"

namespace starmoe {

// A token that is decoded alone may lose its space, so each is decoded after the piece before it.
std::vector<std::string> TokenPieces(std::span<const int32_t> ids, const Tokenizer* tokenizer) {
  constexpr size_t kMostBytesInCharacter = 4;
  std::vector<std::string> pieces(ids.size());
  if (tokenizer == nullptr) {
    std::ranges::transform(ids, pieces.begin(), [](int32_t id) { return fmt::format(" {}", id); });
    return pieces;
  }
  size_t context = 0, shown = 0;
  const auto text_until = [&](size_t end) {
    return ReplaceInvalidUtf8(tokenizer->Decode(ids.subspan(context, end - context)));
  };
  for (size_t end = 1; end <= ids.size(); ++end) {
    const std::string before = text_until(shown), after = text_until(end);
    const bool may_go_on = end < ids.size() && end - shown < kMostBytesInCharacter;
    if (after.ends_with(kReplacementCharacter) && may_go_on) continue;
    const size_t common = std::ranges::mismatch(before, after).in2 - after.begin();
    pieces[end - 1] = after.substr(CharacterStart(after, common));
    context = std::exchange(shown, end);
  }
  return pieces;
}

}  // namespace starmoe
