#pragma once

#include <cstdint>
#include <string_view>

#include "data/tokenizers/config.h"

namespace starmoe {

// The tokens that start and end a text, and whether EncodeWithSpecialTokens adds them.
struct TextEnds {
  int32_t start;
  int32_t end;
  bool adds_start;
  bool adds_end;
};

// Writes the model, and a translation of it as tokenizer.json. transformers' own translation treats
// leading spaces and the spellings of special tokens in another way than SentencePiece does.
void ExportSentencePiece(std::string_view model, const TextEnds& ends, TokenizerConfig config,
                         const Path& folder);

// Whether the folder's tokenizer.json is such a translation of its tokenizer.model, and unchanged.
bool IsSentencePieceExport(const Path& folder);

}  // namespace starmoe
