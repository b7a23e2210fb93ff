#include <algorithm>
#include <string>

#include "data/core/utf8.h"
#include "data/tokenizers/word_model.h"

namespace starmoe {
namespace {

// Takes the longest piece that fits, again and again. A word with a part that none fits is unknown.
class WordPiece final : public WordModel {
 public:
  WordPiece(const Section& section, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(vocabulary.Require(section["unk_token"].Text(), section["unk_token"])),
        longest_word_(section["max_input_chars_per_word"].Index()) {
    section.Allow({"vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
    const std::string prefix = section["continuing_subword_prefix"].Text();
    for (const std::string_view piece : vocabulary.pieces()) {
      longest_piece_ = std::max(longest_piece_, piece.size());
      if (piece.starts_with(prefix)) endings_[piece.substr(prefix.size())] = vocabulary.Find(piece);
    }
  }

  void Encode(std::string_view word, std::vector<int32_t>& tokens) const override {
    const size_t before = tokens.size();
    const bool too_long = word.size() > longest_word_ && CountCharacters(word) > longest_word_;
    for (bool first = true; !word.empty(); first = false) {
      const int32_t id = too_long ? -1 : TakeLongest(word, first);
      if (id < 0) {
        tokens.resize(before);
        return tokens.push_back(unknown_);
      }
      tokens.push_back(id);
    }
  }

 private:
  int32_t TakeLongest(std::string_view& word, bool first) const {
    // No piece ends within a character, so trying such sizes does no harm.
    for (size_t size = std::min(word.size(), longest_piece_); size > 0; --size) {
      const std::string_view piece = word.substr(0, size);
      const int32_t id = first ? vocabulary_.Find(piece) : FindEnding(piece);
      if (id < 0) continue;
      word.remove_prefix(size);
      return id;
    }
    return -1;
  }

  int32_t FindEnding(std::string_view piece) const {
    const auto found = endings_.find(piece);
    return found == endings_.end() ? -1 : found->second;
  }

  const Vocabulary& vocabulary_;
  absl::flat_hash_map<std::string_view, int32_t> endings_;  // Pieces less their prefix.
  int32_t unknown_;
  size_t longest_word_;       // In characters.
  size_t longest_piece_ = 0;  // In bytes.
};

}  // namespace

std::unique_ptr<WordModel> MakeWordPiece(const Section& section, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(section, vocabulary);
}

}  // namespace starmoe
