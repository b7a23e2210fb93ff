#include "data/text/passages.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "data/text/utf8.h"

namespace starmoe {
namespace {

constexpr size_t kWholeDocumentBytes = 1 << 20;  // Up to this size, a document is never cut.
constexpr size_t kPassageBytes = 32 << 10;       // A cut is sought from here to twice this.
constexpr size_t kContextBytes = 64;
constexpr int kCutsTried = 32;

bool StartsWith(const std::vector<int32_t>& tokens, const std::vector<int32_t>& prefix) {
  return std::ranges::mismatch(tokens, prefix).in2 == prefix.end();
}

size_t ContextStart(std::string_view text, size_t cut) {
  return CharacterStart(text, cut - kContextBytes);
}

// Whether the tokens just before `cut` are the same with and without the text after it.
bool IsTokenBoundary(std::string_view text, size_t cut, const Tokenizer& tokenizer) {
  const size_t start = ContextStart(text, cut);
  const size_t end = CharacterStart(text, cut + kContextBytes);
  return StartsWith(tokenizer.Encode(text.substr(start, end - start)),
                    tokenizer.Encode(text.substr(start, cut - start)));
}

// Prefers the end of a word, which ordinary vocabularies have no token to cross.
size_t FindCut(std::string_view text, const Tokenizer& tokenizer) {
  for (const bool word_ends_only : {true, false}) {
    int tried = 0;
    for (size_t cut = kPassageBytes; cut + kContextBytes < text.size(); ++cut) {
      const bool ends_word = absl::ascii_isspace(text[cut]) && !absl::ascii_isspace(text[cut - 1]);
      if (word_ends_only ? !ends_word : ContinuesCharacter(text[cut])) continue;
      if (IsTokenBoundary(text, cut, tokenizer)) return cut;
      if (++tried == kCutsTried) break;
    }
  }
  return CharacterStart(text, kPassageBytes);
}

}  // namespace

std::vector<int32_t> Encode(const Passage& passage, const Tokenizer& tokenizer) {
  const std::string_view text = passage.text;
  std::vector<int32_t> tokens = tokenizer.Encode(text);
  if (passage.context_size == 0) return tokens;
  const std::vector<int32_t> context = tokenizer.Encode(text.substr(0, passage.context_size));
  // Where no clean cut was found, dropping tokens would lose text.
  if (!StartsWith(tokens, context)) return tokenizer.Encode(text.substr(passage.context_size));
  tokens.erase(tokens.begin(), tokens.begin() + std::ssize(context));
  return tokens;
}

PassageReader::PassageReader(std::vector<Path> files, const Tokenizer& tokenizer,
                             std::string text_field)
    : documents_(std::move(files), std::move(text_field)), tokenizer_(tokenizer) {}

std::optional<Passage> PassageReader::Next() {
  const size_t longest = context_size_ == 0 ? kWholeDocumentBytes : 2 * kPassageBytes;
  while (pending_.text.size() - start_ <= longest) {
    pending_.text.erase(0, std::exchange(start_, 0));
    if (pending_.ends_document) {
      Fragment last = std::exchange(pending_, {});
      return Passage{std::move(last.text), std::exchange(context_size_, 0), last.file, true};
    }
    std::optional<Fragment> fragment = documents_.Next();
    if (!fragment) return std::nullopt;
    pending_ = {std::move(pending_.text) + fragment->text, fragment->file, fragment->ends_document};
  }
  const std::string_view text = std::string_view(pending_.text).substr(start_, 2 * kPassageBytes);
  const size_t cut = FindCut(text, tokenizer_);
  Passage passage{std::string(text.substr(0, cut)), context_size_, pending_.file, false};
  const size_t context_start = ContextStart(text, cut);
  start_ += context_start;
  context_size_ = cut - context_start;
  return passage;
}

}  // namespace starmoe
