#include "data/text/passages.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "data/core/utf8.h"

namespace starmoe {
namespace {

constexpr size_t kWholeDocumentBytes = 1 << 20;  // Up to this size, a document is never cut.
constexpr size_t kPassageBytes = 32 << 10;       // A cut is sought from here to twice this.
// A multiple of the sizes in which runs of digits and of spaces are commonly grouped, so that a
// context which starts within such a run can be in step with it.
constexpr size_t kContextBytes = 96;

bool StartsWith(const std::vector<int32_t>& tokens, const std::vector<int32_t>& prefix) {
  return std::ranges::mismatch(tokens, prefix).in2 == prefix.end();
}

size_t ContextStart(std::string_view text, size_t cut) {
  return CharacterStart(text, cut - kContextBytes);
}

// Spaces do not include \v or \f, which BERT deletes.
bool IsSpace(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

bool EndsWord(char last, char next) { return !IsSpace(last) && IsSpace(next); }
bool StartsPunctuation(char last, char next) { return last != next && absl::ascii_ispunct(next); }
bool StartsCharacter(char /*last*/, char next) { return !ContinuesCharacter(next); }

bool HasWordEnd(std::string_view text) {
  return std::ranges::adjacent_find(text, EndsWord) != text.end();
}

// Whether a passage that ends at `cut` and the one after it give the tokens of all of `text`.
bool CutKeepsTokens(std::string_view text, size_t cut, const Tokenizer& tokenizer) {
  const size_t start = ContextStart(text, cut);
  std::vector<int32_t> tokens = tokenizer.Encode(text.substr(0, cut));
  const std::vector<int32_t> rest =
      Encode({.text = std::string(text.substr(start)), .context_size = cut - start}, tokenizer);
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  return tokens == tokenizer.Encode(text);
}

bool IsCleanCut(std::string_view text, size_t cut, const Tokenizer& tokenizer) {
  const size_t start = ContextStart(text, cut);
  const std::string_view near =
      text.substr(start, CharacterStart(text, cut + kContextBytes) - start);
  const std::string_view before = near.substr(0, cut - start), after = near.substr(cut - start);
  if (!StartsWith(tokenizer.Encode(near), tokenizer.Encode(before))) return false;
  // A part of a word proves nothing: BERT gives up on a long word, and Llama 3 counts its digits.
  return (HasWordEnd(before) && HasWordEnd(after)) || CutKeepsTokens(text, cut, tokenizer);
}

// Prefers the end of a word, which ordinary vocabularies have no token to cross.
size_t FindCut(std::string_view text, const Tokenizer& tokenizer) {
  for (const auto is_candidate : {EndsWord, StartsPunctuation, StartsCharacter}) {
    size_t tried = 0;
    for (size_t cut = kPassageBytes; cut + kContextBytes < text.size(); ++cut) {
      if (!is_candidate(text[cut - 1], text[cut])) continue;
      if (IsCleanCut(text, cut, tokenizer)) return cut;
      cut += tried * tried;  // Gets past a long word, and bounds the tries at about 45.
      ++tried;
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

PassageReader::PassageReader(std::vector<Input> files, const Tokenizer& tokenizer,
                             TextOptions options)
    : documents_(std::move(files), std::move(options)), tokenizer_(tokenizer) {}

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
