#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "data/tokenizers/section.h"
#include "data/tokenizers/vocabulary.h"

namespace starmoe {

// The "model" of a tokenizer.json: turns a word into tokens.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `tokens`. The word is not empty.
  virtual void Encode(std::string_view word, std::vector<int32_t>& tokens) const = 0;
};

// The vocabulary must outlive the model.
std::unique_ptr<WordModel> MakeBpe(const Section& section, const Vocabulary& vocabulary);
std::unique_ptr<WordModel> MakeWordPiece(const Section& section, const Vocabulary& vocabulary);

}  // namespace starmoe
