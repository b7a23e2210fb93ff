#include "data/text/tokenizer.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "data/core/utf8.h"
#include "data/text/documents.h"
#include "data/tokenizers/sentencepiece.h"
#include "engine/base/error.h"
#include "engine/base/random.h"

namespace starmoe {
namespace {

constexpr size_t kExcerptBytes = 1024;
constexpr size_t kExcerpts = 4096;
constexpr int64_t kRarity = 200'000;  // A character seen less than once in so many is rare.

// Where the first excerpt of a longer text ends: between words, if a space is near.
size_t ExcerptSize(std::string_view text) {
  const size_t space = text.substr(0, kExcerptBytes).rfind(' ');
  if (space != std::string_view::npos && space > kExcerptBytes / 2) return space;
  return CharacterStart(text, kExcerptBytes);
}

template <typename Visit>
void ForEachCharacter(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const size_t size = CharacterSize(text);
    visit(text.substr(0, size));
    text.remove_prefix(size);
  }
}

std::unordered_set<std::string_view> CommonCharacters(const std::vector<std::string>& excerpts,
                                                      int64_t max_characters) {
  std::unordered_map<std::string_view, int64_t> counts;
  int64_t total = 0;
  for (const std::string& excerpt : excerpts) {
    ForEachCharacter(excerpt, [&](std::string_view character) {
      ++counts[character];
      ++total;
    });
  }
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  ranked.reserve(counts.size());
  for (const auto& [character, count] : counts) ranked.emplace_back(count, character);
  std::sort(ranked.rbegin(), ranked.rend());
  std::unordered_set<std::string_view> common = {" "};
  for (const auto& [count, character] : ranked) {
    if (std::ssize(common) >= max_characters || count * kRarity < total) break;
    common.insert(character);
  }
  return common;
}

}  // namespace

std::unique_ptr<Tokenizer> TrainTokenizer(std::vector<Input> inputs, int64_t vocab_size,
                                          const TextOptions& options) {
  constexpr int64_t kMaxVocabulary = 1 << 24;
  const int64_t pieces = vocab_size - kSentencePieceReservedIds;
  if (pieces < 1 || vocab_size > kMaxVocabulary) {
    Reject(
        "cannot train a tokenizer with a vocab_size of {}: it must be at least {}, for the 256 "
        "bytes, the special tokens and the space, and at most {}",
        vocab_size, kSentencePieceReservedIds + 1, kMaxVocabulary);
  }
  const Path first = inputs.at(0).path;
  std::erase_if(inputs, std::mem_fn(&Input::is_shard));
  const std::vector<std::string> sample = SampleText(inputs, options);
  if (sample.empty()) Reject("{} has no text to train a tokenizer on", first.string());
  // Each character that the trainer sees takes an id, so leave at least half of them for merges.
  return TrainSentencePiece(KeepCommonCharacters(sample, (pieces + 1) / 2), vocab_size);
}

std::vector<std::string> SampleText(const std::vector<Input>& files, const TextOptions& options) {
  const Random random(0, "tokenizer_sample");
  std::vector<std::string> reservoir;
  uint64_t seen = 0;
  const auto offer = [&](std::string_view excerpt) {
    if (++seen <= kExcerpts) {
      reservoir.emplace_back(excerpt);
    } else if (const uint64_t slot = random.Bits(seen) % seen; slot < kExcerpts) {
      reservoir[slot] = excerpt;
    }
  };
  DocumentReader reader(files, options);
  std::string pending;
  while (const auto fragment = reader.Next()) {
    pending += fragment->text;
    if (fragment->ends_document && !pending.empty()) pending += '\n';
    std::string_view rest = pending;
    while (rest.size() > kExcerptBytes) {
      const size_t size = ExcerptSize(rest);
      offer(rest.substr(0, size));
      rest.remove_prefix(size);
    }
    pending.erase(0, pending.size() - rest.size());
  }
  if (!pending.empty()) offer(pending);
  return reservoir;
}

std::vector<std::string> KeepCommonCharacters(const std::vector<std::string>& excerpts,
                                              int64_t max_characters) {
  const std::unordered_set<std::string_view> common = CommonCharacters(excerpts, max_characters);
  // Without a piece for the space, SentencePiece would decode spaces as U+2581.
  std::vector<std::string> parts = {" "};
  for (const std::string& excerpt : excerpts) {
    bool starts_part = true;
    ForEachCharacter(excerpt, [&](std::string_view character) {
      const bool keep = common.contains(character);
      if (keep && starts_part) parts.emplace_back();
      if (keep) parts.back() += character;
      starts_part = !keep;
    });
  }
  return parts;
}

}  // namespace starmoe
