#include "data/tokenizers/text_template.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using Slots = std::vector<TextTemplate::Slot>;
using Tokens = std::span<const int32_t>;

void AddText(Slots& slots, int32_t start, TextTemplate::Slot text, int32_t end) {
  if (start >= 0) slots.push_back({start, text.segment});
  slots.push_back(text);
  if (end >= 0) slots.push_back({end, text.segment});
}

Segmented Fill(const Slots& slots, Tokens first, Tokens second) {
  Segmented filled;
  for (const auto& [token, segment] : slots) {
    const Tokens tokens = token == TextTemplate::kFirstText    ? first
                          : token == TextTemplate::kSecondText ? second
                                                               : Tokens(&token, 1);
    filled.ids.insert(filled.ids.end(), tokens.begin(), tokens.end());
    filled.segments.resize(filled.ids.size(), segment);
  }
  return filled;
}

// The `longest_first` of the tokenizers package: the shorter text, or of equals the first, keeps up
// to half of the room, rounded down. The other has the rest.
void Truncate(Tokens& first, Tokens& second, size_t room, bool from_left) {
  if (first.size() + second.size() <= room) return;
  const auto keep = [&](Tokens& tokens, size_t count) {
    count = std::min(count, tokens.size());
    tokens = from_left ? tokens.last(count) : tokens.first(count);
  };
  const bool first_is_longer = first.size() > second.size();
  Tokens& shorter = first_is_longer ? second : first;
  keep(shorter, room / 2);
  keep(first_is_longer ? first : second, room - shorter.size());
}

// An encoder needs a token to read from, and a mark between two texts. With no special token at
// all there can be neither.
TextTemplate StandInTemplate(const Tokenizer& tokenizer) {
  const int32_t start = tokenizer.start_of_text(), end = tokenizer.end_of_text();
  return TextTemplate::LikeBert(start >= 0 ? start : end, end >= 0 ? end : start);
}

}  // namespace

TextTemplate TextTemplate::AroundEach(int32_t start, int32_t end) {
  Slots single;
  AddText(single, start, {kFirstText}, end);
  Slots pair = single;
  AddText(pair, start, {kSecondText, 1}, end);
  return {std::move(single), std::move(pair)};
}

TextTemplate TextTemplate::LikeBert(int32_t start, int32_t separator) {
  Slots single;
  AddText(single, start, {kFirstText}, separator);
  Slots pair = single;
  AddText(pair, -1, {kSecondText, 1}, separator);
  return {std::move(single), std::move(pair)};
}

std::vector<int32_t> TextTemplate::Surround(Tokens tokens) const {
  return Fill(single, tokens, {}).ids;
}

Segmented TemplatedTokenizer::EncodeSegments(std::string_view text,
                                             const std::optional<std::string>& pair,
                                             int64_t max_length,
                                             SpecialTokens special_tokens) const {
  // transformers, too, takes an empty second text for none.
  const bool is_pair = pair && !pair->empty();
  const TextTemplate used =
      template_.adds_tokens() || special_tokens == SpecialTokens::kTokenizersOwn
          ? template_
          : StandInTemplate(*this);
  const Slots& slots = is_pair ? used.pair : used.single;
  const int64_t special = std::ssize(slots) - (is_pair ? 2 : 1);
  if (max_length <= special) {
    Reject("a length of {} tokens leaves no room for text beside the tokenizer's {} special tokens",
           max_length, special);
  }
  const std::vector<int32_t> whole_first = Encode(text),
                             whole_second = is_pair ? Encode(*pair) : std::vector<int32_t>();
  Tokens first = whole_first, second = whole_second;
  Truncate(first, second, max_length - special, template_.truncates_left);
  Segmented segmented = Fill(slots, first, second);
  if (segmented.ids.empty()) return {{0}, {0}};
  return segmented;
}

}  // namespace starmoe
