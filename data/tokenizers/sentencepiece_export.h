#pragma once

#include <string_view>
#include <vector>

#include "data/tokenizers/config.h"
#include "data/tokenizers/sentencepiece_translation.h"

namespace starmoe {

// Writes the model, and its translation as tokenizer.json. Rejects a model whose translation may
// give other ids.
void ExportSentencePiece(std::string_view model, const TextEnds& ends,
                         const std::vector<AddedToken>& added, TokenizerConfig config,
                         const Path& folder);

// Whether the folder's tokenizer.json is the translation of its tokenizer.model, and unchanged.
bool IsSentencePieceExport(const Path& folder);

}  // namespace starmoe
