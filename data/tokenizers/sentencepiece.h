#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/config.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// SentencePiece's header declares its own absl::string_view, which clashes with Abseil's. So this
// part cannot include error.h, and throws std::invalid_argument for what the library refuses.

// A model trained here reserves ids for <unk>, <s>, </s> and the bytes.
inline constexpr int64_t kSentencePieceReservedIds = 3 + 256;

// The model as the library reads it. Tokens that the config adds are left to OpenSentencePiece.
std::unique_ptr<Tokenizer> ParseSentencePiece(std::string model, TokenizerConfig config = {});

// Trains BPE. The vocabulary must fit the reserved ids and every character of the sentences.
std::unique_ptr<Tokenizer> TrainSentencePiece(const std::vector<std::string>& sentences,
                                              int64_t vocab_size);

// A SentencePiece model under transformers' settings. It gives SentencePiece's ids, unless these
// add tokens to it or have a chat template that spells out its special tokens. Then added and
// special tokens are found in the text, as transformers finds them. Throws as ParseSentencePiece
// does.
std::unique_ptr<Tokenizer> OpenSentencePiece(std::string_view model, const Path& file,
                                             TokenizerConfig config);

}  // namespace starmoe
