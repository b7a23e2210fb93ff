#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/tokenizers/section.h"

namespace starmoe {

// The "decoder" of a tokenizer.json: turns the spellings of tokens back into text.
class PieceDecoder {
 public:
  using Pieces = std::vector<std::string>;
  using Stage = std::function<void(Pieces&)>;

  explicit PieceDecoder(const Section& section);

  std::string Decode(Pieces pieces) const;

 private:
  void Add(const Section& section);

  std::vector<Stage> stages_;
  std::string separator_;
};

}  // namespace starmoe
