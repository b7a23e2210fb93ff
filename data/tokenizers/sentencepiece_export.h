#pragma once

#include <string_view>

#include "data/tokenizers/config.h"
#include "data/tokenizers/sentencepiece_translation.h"

namespace starmoe {

// Writes the model, and its translation as tokenizer.json.
void ExportSentencePiece(std::string_view model, const TextEnds& ends, TokenizerConfig config,
                         const Path& folder);

// Whether the folder's tokenizer.json is the translation of its tokenizer.model, and unchanged.
bool IsSentencePieceExport(const Path& folder);

}  // namespace starmoe
