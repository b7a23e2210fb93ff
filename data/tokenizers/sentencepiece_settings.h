#pragma once

#include <memory>
#include <string_view>

#include "data/tokenizers/config.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// A SentencePiece model under transformers' settings. It gives SentencePiece's ids, unless these
// add tokens to it or have a chat template that spells out its special tokens. Then added and
// special tokens are found in the text, as transformers finds them. Throws as ParseSentencePiece
// does.
std::unique_ptr<Tokenizer> OpenSentencePiece(std::string_view model, const Path& file,
                                             TokenizerConfig config);

}  // namespace starmoe
