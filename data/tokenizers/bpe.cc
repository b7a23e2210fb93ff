#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <string>

#include "data/core/utf8.h"
#include "data/tokenizers/merges.h"
#include "data/tokenizers/word_cache.h"
#include "data/tokenizers/word_model.h"

namespace starmoe {
namespace {

std::pair<std::string_view, std::string_view> ReadMerge(const Section& merge) {
  if (merge.is_text()) {
    if (const auto sides = SplitMerge(merge.Text())) return *sides;
  } else {
    std::vector<std::string_view> sides;
    merge.ForEachItem([&](const Section& side) { sides.push_back(side.Text()); });
    if (sides.size() == 2) return {sides[0], sides[1]};
  }
  merge.Refuse("must be two tokens");
}

class Bpe final : public WordModel {
 public:
  Bpe(const Section& section, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        fuses_unknown_(section["fuse_unk"].Flag(false)),
        prefers_whole_words_(section["ignore_merges"].Flag(false)) {
    section.Allow({"vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges",
                   "dropout", "continuing_subword_prefix", "end_of_word_suffix"});
    const Section dropout = section["dropout"], unknown = section["unk_token"];
    if (!dropout.is_null() && !dropout.is_zero()) dropout.RefuseValue();
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!section[affix].Text("").empty()) section[affix].RefuseValue();
    }
    if (!unknown.is_null()) unknown_ = vocabulary.Require(unknown.Text(), unknown);
    const bool falls_back = section["byte_fallback"].Flag(false);
    for (int byte = 0; byte < 256; ++byte) {
      byte_ids_[byte] = falls_back ? vocabulary.Find(fmt::format("<0x{:02X}>", byte)) : -1;
    }
    can_cut_ = std::ranges::min(byte_ids_) >= 0;
    if (!section["merges"].is_list()) section["merges"].Refuse("must be a list");
    section["merges"].ForEachItem([&](const Section& merge) { AddMerge(merge); });
  }

  void Encode(std::string_view word, std::vector<int32_t>& tokens) const override {
    if (!can_cut_ || word.size() <= WordCache::kLongestWord) return EncodePart(word, true, tokens);
    // Llama 2's kind takes a whole text as one word, which would never be found in the cache.
    if (AppendWhole(word, tokens)) return;
    size_t start = 0;
    for (size_t end = 1; end < word.size(); ++end) {
      if (ContinuesCharacter(word[end]) || joined_[Seam(word[end - 1], word[end])]) continue;
      EncodePart(word.substr(start, end - start), false, tokens);
      start = end;
    }
    EncodePart(word.substr(start), false, tokens);
  }

 private:
  static size_t Seam(unsigned char before, unsigned char after) { return before << 8 | after; }

  void AddMerge(const Section& merge) {
    const auto [left, right] = ReadMerge(merge);
    if (left.empty() || right.empty()) merge.Refuse("must be two tokens");
    merges_.Add(vocabulary_.Require(left, merge), vocabulary_.Require(right, merge),
                vocabulary_.Require(std::string(left).append(right), merge));
    joined_.set(Seam(left.back(), right.front()));
    // The spelling of a byte's token is not the text that it stands for.
    if (left.starts_with("<0x") || right.starts_with("<0x")) can_cut_ = false;
  }

  bool AppendWhole(std::string_view word, std::vector<int32_t>& tokens) const {
    const int32_t id = prefers_whole_words_ ? vocabulary_.Find(word) : -1;
    if (id >= 0) tokens.push_back(id);
    return id >= 0;
  }

  void EncodePart(std::string_view part, bool is_word, std::vector<int32_t>& tokens) const {
    (is_word ? words_ : parts_).Append(part, tokens, [&] {
      if (is_word && AppendWhole(part, tokens)) return;
      const size_t start = tokens.size();
      AppendCharacters(part, tokens);
      merges_.Apply(tokens, start);
    });
  }

  // A character with no token, no bytes and no unknown token to stand for it is dropped.
  void AppendCharacters(std::string_view text, std::vector<int32_t>& tokens) const {
    const auto has_token = [&](unsigned char byte) { return byte_ids_[byte] >= 0; };
    bool owes_unknown = false;
    while (!text.empty()) {
      std::string_view character = text;
      TakeFirst(text);
      character.remove_suffix(text.size());
      if (const int32_t id = vocabulary_.Find(character); id >= 0) {
        if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_);
        tokens.push_back(id);
      } else if (std::ranges::all_of(character, has_token)) {
        for (const unsigned char byte : character) tokens.push_back(byte_ids_[byte]);
      } else if (unknown_ >= 0) {
        if (std::exchange(owes_unknown, true) && !fuses_unknown_) tokens.push_back(unknown_);
      }
    }
    if (owes_unknown) tokens.push_back(unknown_);
  }

  const Vocabulary& vocabulary_;
  Merges merges_;
  std::array<int32_t, 256> byte_ids_;
  int32_t unknown_ = -1;
  bool fuses_unknown_;
  bool prefers_whole_words_;
  std::bitset<1 << 16> joined_;  // The pairs of bytes that some merge joins.
  bool can_cut_;                 // Whether a word may be cut between any other pair.
  WordCache words_;
  WordCache parts_;
};

}  // namespace

std::unique_ptr<WordModel> MakeBpe(const Section& section, const Vocabulary& vocabulary) {
  return std::make_unique<Bpe>(section, vocabulary);
}

}  // namespace starmoe
